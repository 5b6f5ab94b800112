"""What a machine needs to run agents: their programs, their routes to a model, and its place in a cluster."""
