"""What Grid Engine's qconf prints."""
