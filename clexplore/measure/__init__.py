"""Verifying and timing launches: one, a sweep of them, or a comparison."""
