"""Runs jobs on Ray. The only package that imports it, and only once a job needs it."""

from .job import run

__all__ = ["run"]
