"""A project or a run's model, opened for one command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..memory.allocator import keep_freed_memory

if TYPE_CHECKING:
    from ..learner import Recognizer
    from .project_display import ProjectDisplay


@contextmanager
def opened(project: Path, **options: Any) -> Iterator[tuple["Recognizer", "ProjectDisplay"]]:
    from ..learner import Recognizer
    from .project_display import ProjectDisplay

    keep_freed_memory()
    with ProjectDisplay() as display:
        yield Recognizer(project, observer=display, **options), display
