"""Turns schedules into trials, and trials into results."""
