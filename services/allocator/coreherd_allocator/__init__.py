"""The allocator: decides which job is next, and its hosts and cores."""
