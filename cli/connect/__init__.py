"""Connects an agent that the user runs by hand: the skills reach it, and its sessions are recorded."""
