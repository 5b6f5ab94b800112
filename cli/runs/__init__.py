"""Single runs of an agent, outside an eval."""
