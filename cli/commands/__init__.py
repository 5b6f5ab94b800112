"""One module for each command. `configure(parser)` adds its options; `run(arguments)` may give an exit code."""
