"""The demo: a small local model, and a runbook skill to measure on it."""
