"""Which distribution gives which import, for the packages that research code most often uses.

Many repositories import more than they declare, or declare nothing. The name of an import is not
always that of its distribution, and on PyPI it may be anybody's, so nothing outside this table is
ever offered for installing.
"""

from __future__ import annotations

_SAME_NAME = """
    absl-py accelerate addict albumentations av blobfile boto3 braceexpand click cloudpickle
    colorama configargparse cython datasets decord diffusers dill dominate easydict einops
    fairscale fire ftfy future fvcore gdown gradio gym gymnasium h5py huggingface_hub imageio
    imageio_ffmpeg imgaug inflect iopath ipdb jieba jinja2 joblib jsonlines kornia librosa
    lightning lmdb loguru lpips lxml matplotlib ml_collections moviepy mpi4py msgpack munch natsort
    networkx nibabel ninja nltk numba numpy omegaconf onnx open3d pandas peft phonemizer plotly
    plyfile prettytable progress psutil pyarrow pycocotools pydantic pydub pyspng pytorch_lightning
    pytz pyworld regex requests resampy rich sacrebleu sacremoses safetensors scipy seaborn
    sentencepiece setproctitle shapely six soundfile spacy sympy tabulate tensorboard tensorboardX
    termcolor tiktoken timm tokenizers toml torchaudio torchmetrics torchvision tqdm transformers
    trimesh typer unidecode visdom wandb webdataset xxhash yacs
"""
DISTRIBUTIONS = {
    **{name.removesuffix("-py"): name.replace("_", "-") for name in _SAME_NAME.split()},
    "Bio": "biopython",
    "Cython": "cython",
    "IPython": "ipython",
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",  # the other build needs a desktop's libGL
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "git": "gitpython",
    "hydra": "hydra-core",
    "open_clip": "open-clip-torch",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
# Other distributions that give the same import, and must not be installed beside the first.
RIVALS = {
    "PIL": ("pillow-simd",),
    "cv2": ("opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless"),
    "sklearn": ("sklearn",),
    "tensorboard": ("tb-nightly",),
}
# Modules of torch that import a package which torch does not depend on.
BEHIND_TORCH = {"torch.utils.tensorboard": "tensorboard"}
