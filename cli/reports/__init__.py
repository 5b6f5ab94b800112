"""Puts a report into words, and writes those as text, Markdown, JUnit or HTML."""
