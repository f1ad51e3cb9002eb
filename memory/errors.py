"""Errors that are the caller's to fix."""

from collections.abc import Iterable


class InputError(Exception):
    """The user's data, files or settings are wrong. The message is one line that says what to do."""


class CannotResume(InputError):
    """A run has to start over. How to do that depends on whether it is part of a sweep."""

    def __str__(self) -> str:
        return f"{self.args[0]}, and start over with --fresh"


class AccessDenied(Exception):
    """A run asked for something that its rules forbid."""


def name_some(names: Iterable[str], most: int = 5) -> str:
    """List a few of `names` in a message, and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
