"""Slurm's commands, as a layer over the client."""
