"""Records a pyopencl program in the user's own process, and repeats its launches in the worker.

Only `recording/` imports pyopencl, so a saved profile opens without it.
"""
