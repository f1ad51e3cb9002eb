"""The `amu` command: parse, call, print."""
