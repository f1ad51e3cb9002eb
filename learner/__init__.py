"""Backbones, objectives, working memory and the task step.

Import what you need from its module: only some of them load torch.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .project.recognizer import Recognizer as Recognizer


def __getattr__(name: str) -> object:
    if name != "Recognizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .project.recognizer import Recognizer

    return Recognizer
