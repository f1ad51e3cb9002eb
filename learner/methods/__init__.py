"""The built-in methods, one to a file. Each is an `Objective`, and has a line in `catalogue.METHODS`."""
