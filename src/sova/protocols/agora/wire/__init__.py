"""Types and translation, with no I/O."""
