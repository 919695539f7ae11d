"""Finds runtimes, and runs kernels in supervised workers."""
