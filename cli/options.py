"""Options that several commands have."""

from typing import Annotated

from cyclopts import Parameter

Exclude = Annotated[
    tuple[str, ...],
    Parameter(
        negative=(),
        help="Leave out files and folders by name or pattern, such as drafts or '*_thumb.jpg'. Repeat it for more.",
    ),
]
