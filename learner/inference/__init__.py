"""The saved model that runs and projects share, and predicting with it or exporting it.

Nothing here imports torch.
"""
