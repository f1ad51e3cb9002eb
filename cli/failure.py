"""How a command ends when it can't do its job: one line, and an exit status."""

import sys
from typing import NoReturn


def fail(message: str, status: int) -> NoReturn:
    print("amu:", *message.splitlines(), file=sys.stderr)
    sys.exit(status)
