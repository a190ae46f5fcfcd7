"""A personal cluster: Redis and every daemon, run by one user under one supervisor."""
