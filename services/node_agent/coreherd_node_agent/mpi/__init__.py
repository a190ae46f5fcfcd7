"""What MPI libraries need from a scheduler, and the small programs that stand in their way."""
