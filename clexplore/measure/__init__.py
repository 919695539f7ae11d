"""Comparing outputs with right values, and the statistics of timing."""
