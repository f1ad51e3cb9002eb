"""A saved model as an HTTP service, with a page on which a project's labels are reviewed. No torch on a CPU."""

from .app import create_app

__all__ = ["create_app"]
