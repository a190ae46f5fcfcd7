"""The `coreherd` command. Each subcommand parses, calls the client, and shows."""
