"""From a merged fix to a proven skill, its pull request, and what became of pull requests."""
