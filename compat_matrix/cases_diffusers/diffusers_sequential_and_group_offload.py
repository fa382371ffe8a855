"""Every kind of offloading gives the images of the pipeline that is wholly on the GPU."""
import copy

import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

torch.manual_seed(0)
unet = UNet2DModel(sample_size=8, block_out_channels=(8,), norm_num_groups=4, layers_per_block=1,
                   down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",))


def images(prepare):
    pipe = DDPMPipeline(copy.deepcopy(unet), DDPMScheduler())
    pipe.set_progress_bar_config(disable=True)
    prepare(pipe)
    generator = torch.Generator("cuda").manual_seed(0)
    return torch.as_tensor(pipe(num_inference_steps=2, generator=generator, output_type="np").images)


expected = images(lambda pipe: pipe.to("cuda"))
for prepare in (
    lambda pipe: pipe.enable_model_cpu_offload(),
    lambda pipe: pipe.enable_sequential_cpu_offload(),
    lambda pipe: pipe.unet.enable_group_offload(torch.device("cuda"), offload_type="leaf_level"),
    lambda pipe: pipe.unet.enable_group_offload(torch.device("cuda"), offload_type="leaf_level", use_stream=True),
):
    torch.testing.assert_close(images(prepare), expected)
