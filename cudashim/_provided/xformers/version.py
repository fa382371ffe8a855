"""The release that is claimed."""

from cudashim._provided import version_of

__version__ = version_of("xformers")
