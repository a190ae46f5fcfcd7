"""Types, configuration, the Redis schema and the broker. Private: import from `coreherd`."""
