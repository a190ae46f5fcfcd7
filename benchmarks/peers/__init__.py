"""The schedulers that are compared, each set up for many short jobs."""
