"""Runs and grades trials within a budget, for any kind of suite."""
