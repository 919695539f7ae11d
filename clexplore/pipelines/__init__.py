"""Runs of many steps: a kernel in a loop, or a Python function that launches kernels."""
