"""The cluster's one TOML file: `load` reads it into the values of `model`."""
