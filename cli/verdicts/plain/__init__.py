"""The same for a plain suite, which has one arm and a baseline."""
