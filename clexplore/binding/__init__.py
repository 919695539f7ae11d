"""Python values to kernel arguments, and back."""
