"""Editing a skill day by day: tries of one version, what moved, and the history."""
