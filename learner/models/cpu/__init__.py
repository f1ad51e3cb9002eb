"""Faster layers for particular processors. Each computes what the plain layer does, to within rounding."""
