"""The built-in objectives, one to a file."""
