"""Algorithm 1 and its parts: the step loop, batches, optimisers, exemplars, swaps and the stream.

All of it is a pure function of its inputs, and writes no file.
"""
