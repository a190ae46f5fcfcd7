"""A keeper: the single-threaded parent of one job's tasks on one host.

It outlives agents, so it never talks to Redis: it writes a journal, which an agent reads.
"""
