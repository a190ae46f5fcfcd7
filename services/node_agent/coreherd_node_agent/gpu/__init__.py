"""The host's GPUs."""
