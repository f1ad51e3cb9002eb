"""Networks, backbones, the linear discriminant and feature extraction, and the device that they compute on.

They know nothing of tasks, memories or folders.
"""
