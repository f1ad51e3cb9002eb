"""Pages and tables in which users' text stays text."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def render_page(template: str, **values: Any) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(**values)


def may_hold_explanations(file: Path) -> bool:
    """Whether a page of explanations can be written there without losing anything: it is new, or such a page."""
    if not file.exists():
        return file.parent.is_dir()
    if not file.is_file():
        return False
    with file.open("rb") as page:
        return b"<title>AMU: why</title>" in page.read(1000)


def as_csv(records: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    fullest_first = sorted(records, key=len, reverse=True)
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in fullest_first for key in record)))
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in record.items()} for record in records)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(value: Any) -> Any:
    """Text that a spreadsheet won't take for a formula."""
    is_formula = isinstance(value, str) and re.match(r"[=+@\t\r]|-(?![\d.e-]+$)", value)
    return f"'{value}" if is_formula else value
