"""The hooks on pyopencl, and what they write down."""
