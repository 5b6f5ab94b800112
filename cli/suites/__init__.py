"""Plain suites: YAML cases, put to one command, model or agent."""
