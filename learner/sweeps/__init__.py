"""A sweep: a grid of settings, and the folder that has a run for each point of it."""
