"""Turns other schedulers' configurations into ours. `convert` is the way in."""
