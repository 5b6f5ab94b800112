"""One module for each command: `configure(parser)` adds its options, and `run(arguments)` gives its exit code."""
