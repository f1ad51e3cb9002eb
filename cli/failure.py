"""How a command reports what went wrong: one line each, and an exit status."""

import re
import sys
from typing import NoReturn


def printable(text: str) -> str:
    """With control characters spelled out, so that a user's label or file name can't steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def warn(message: str) -> None:
    print("amu:", *printable(message).splitlines(), file=sys.stderr)


def fail(message: str, status: int) -> NoReturn:
    warn(message)
    sys.exit(status)
