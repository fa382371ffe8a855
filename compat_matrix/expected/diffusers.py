"""The limits that the diffusers cases meet."""

from importlib import metadata

from . import Limit

LIMITS = [
    Limit(
        "diffusers 0.35's DDPM pipeline draws on the device of its offloaded weights, on CUDA too",
        "* cuda",
        "diffusers_sequential_and_group_offload",
        "Cannot generate a cpu tensor",
        when=lambda backend, version: any(
            found.version.startswith("0.35.") for found in metadata.distributions(name="diffusers")
        ),
    ),
]
