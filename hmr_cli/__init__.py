"""The command line: argument parsing, progress and error messages."""
