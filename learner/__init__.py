"""Backbones, objectives, working memory and the task step.

Import what you need from its module: only some of them load torch.
"""
