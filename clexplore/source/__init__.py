"""OpenCL C as text: cleaning, includes, parsing and compiler messages."""
