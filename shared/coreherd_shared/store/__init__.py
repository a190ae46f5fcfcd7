"""Everything that reads or writes Redis. Each change of state is one script in `lua/`."""
