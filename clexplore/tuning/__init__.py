"""Tries many configurations, and ranks those that are right."""
