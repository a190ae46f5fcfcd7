"""DIRAC's .cfg files."""
