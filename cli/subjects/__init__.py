"""Finds what to measure: the candidates that a command names, their cases, and the arms that compare them."""
