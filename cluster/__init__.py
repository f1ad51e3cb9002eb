"""Runs jobs and servers on Ray. The only package that imports it, and only once it is needed."""

from .job import run
from .serving import connect, serve, stop
from .sweeping import sweep

__all__ = ["connect", "run", "serve", "stop", "sweep"]
