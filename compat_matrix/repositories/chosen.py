"""The repositories of the table, fixed before any of them was tried.

None is dropped for stopping. One that finishes without the shim proves nothing, so it stays on
the page uncounted, and the next reserve takes its place.
"""

CHOSEN = (
    "jik876/hifi-gan",
    "microsoft/Swin-Transformer",
    "rosinality/stylegan2-pytorch",
    "GeeeekExplorer/nano-vllm",
    "BlinkDL/RWKV-LM",
    "huggingface/picotron",
    "openai/improved-diffusion",
    "kimiyoung/transformer-xl",
    "facebookresearch/XLM",
    "NVIDIA/waveglow",
    "descriptinc/melgan-neurips",
    "NVlabs/FUNIT",
    "NVIDIA/pix2pixHD",
    "fxia22/pointnet.pytorch",
    "yenchenlin/nerf-pytorch",
    "fundamentalvision/Deformable-DETR",
    "NVlabs/stylegan3",
    "NVlabs/edm",
    "meta-llama/llama",
    "facebookresearch/simsiam",
)
RESERVES = (
    "rosinality/vq-vae-2-pytorch",
    "WangYueFt/dgcnn",
    "jaywalnut310/vits",
    "karpathy/nanoGPT",
)
