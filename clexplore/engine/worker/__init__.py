"""The process that drives OpenCL. All it holds is a cache that the parent can rebuild."""
