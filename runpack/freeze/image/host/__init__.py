"""The image source "host": the active environment, over a base made of this machine's own files."""

from runpack.freeze.image.host.source import accepts, freeze

__all__ = ["accepts", "freeze"]
