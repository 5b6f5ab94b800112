"""This machine: its processes, Harness's places on it, and its network settings."""
