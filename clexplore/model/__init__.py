"""Frozen data and errors, shared by every other layer."""
