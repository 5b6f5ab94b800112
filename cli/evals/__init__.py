"""Skill evals: what to measure, in which order, and the verdict."""
