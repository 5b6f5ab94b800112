"""harness: the commands, and under them the orchestrator, graders, statistics and reports."""
