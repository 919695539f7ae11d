"""Explaining launches: faults, timelines, traffic and advice."""
