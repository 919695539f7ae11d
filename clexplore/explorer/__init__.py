"""The explorer: sliders that drive live measurements and plots."""

from clexplore.explorer.widget import Explorer

__all__ = ["Explorer"]
