"""The `tuner` command. Results go to standard output, and progress and errors to standard error."""
