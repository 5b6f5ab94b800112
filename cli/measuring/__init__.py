"""Runs experiments for a command: with live progress, Ctrl-C, and the report at the end."""
