"""A run: its plan, data and folder, the loop over its tasks, and the cache of trained tasks.

The driver's modules load no torch. Those of the workers do: `task`, `evaluator` and `checkpoint`.
"""
