"""A sweep's folder: its points, each a run in a folder of its own, and the report on all of them."""

import hashlib
import json
import re
from collections import defaultdict
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from ...evaluation import Results
from ...evaluation.comparison import Comparison, Point
from ...memory import InputError
from ...memory.errors import name_some
from ...memory.files import write_atomically
from ..out_folder import Origin, OutFolder
from ..runs.folder import RunFolder
from ..runs.plugins import changed_files, digests
from ..settings import UNRECORDED, Role, Settings, with_role, without_unrecorded

LONGEST_NAME = 150
FIGURE_LIST = "figures/.written"


class Entry(BaseModel):
    """One point. `given` has its settings as typed, and `settings` those that have an effect, filled in."""

    name: str
    given: dict[str, Any]
    settings: dict[str, Any]

    @model_validator(mode="after")
    def _with_newer_settings(self) -> Self:
        self.given |= {name: Settings.model_fields[name].default for name in UNRECORDED if name not in self.given}
        is_frozen = self.settings["recipe"] == "pretrained" and not self.settings["fine_tune"]
        absent = UNRECORDED.keys() - self.settings.keys() - (with_role(Role.TRAINING) if is_frozen else set())
        self.settings |= {name: value for name, value in UNRECORDED.items() if name in absent}
        return self

    @property
    def identity(self) -> str:
        return identity(self.settings)

    def uses(self, file: str) -> bool:
        return any(f"{value}:".startswith(f"{file}:") for value in self.settings.values())


def identity(settings: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(without_unrecorded(settings), sort_keys=True).encode()).hexdigest()[:16]


class SweepManifest(Origin):
    """sweep.json. `threads` is the default for points that are added, so that they can share with the others."""

    name: str
    threads: int
    points: list[Entry] = Field(default_factory=list)

    def add(self, given: dict[str, Any], settings: dict[str, Any], axes: list[str]) -> Entry:
        """Named by its values on the grid's axes, as far as a folder's name allows."""
        words = ",".join(f"{key.replace('_', '-')}={settings[key]}" for key in axes if key in settings)
        stem = re.sub(r"[^a-z0-9.,=-]+", "_", words.lower())[:LONGEST_NAME] or "run"
        taken = {entry.name for entry in self.points}
        name = next(name for name in chain([stem], (f"{stem},{n}" for n in count(2))) if name not in taken)
        self.points.append(Entry(name=name, given=given, settings=settings))
        return self.points[-1]

    def axes(self) -> list[str]:
        """The settings that were varied, and any other that it takes to tell the points apart."""
        axes = _varied([entry.given for entry in self.points])
        alike = defaultdict(list)
        for entry in self.points:
            alike[repr([entry.settings.get(key, ...) for key in axes])].append(entry.settings)
        return list(dict.fromkeys([*axes, *(key for group in alike.values() for key in _varied(group))]))


class SweepFolder(OutFolder[SweepManifest]):
    kind, model = "sweep", SweepManifest

    def run(self, entry: Entry) -> RunFolder:
        return RunFolder(self.path / "runs" / Path(entry.name).name)

    def accounts(self) -> list[tuple[str, str, str]]:
        """Those of all its points' runs."""
        manifest = self.read_manifest()
        return [account for entry in manifest.points for account in self.run(entry).accounts()] if manifest else []

    def results(self, entry: Entry) -> Results | None:
        folder = self.run(entry)
        if (manifest := folder.read_manifest()) and manifest.point != entry.identity:
            raise InputError(f"{folder.path} holds another run: move it away")
        return folder.read_results()

    def is_finished(self, entry: Entry) -> bool:
        with suppress(InputError):
            return bool((results := self.results(entry)) and results.complete)
        return False

    def drop_deleted(self, manifest: SweepManifest) -> None:
        manifest.points = [entry for entry in manifest.points if self.run(entry).path.exists()]

    def admit_code(self, manifest: SweepManifest, code: dict[str, str]) -> None:
        """A user's file may change until a point has finished with it. Unfinished ones then start over."""
        changed = changed_files(manifest.code, code)
        outdated = [entry for entry in manifest.points if any(map(entry.uses, changed))]
        if finished := [f"runs/{entry.name}" for entry in outdated if self.is_finished(entry)]:
            raise InputError(
                f"{name_some(changed)} has changed since {name_some(finished)} in {self.path} finished with it, or a "
                "module that it imports has: delete those, or give the new file another name to compare the two"
            )
        for entry in outdated:
            self.run(entry).remove()
        manifest.code = manifest.code | digests(code)

    def comparison(self, manifest: SweepManifest) -> Comparison:
        axes, points = manifest.axes(), []
        for entry in manifest.points:
            try:
                results, error = self.results(entry), self.run(entry).read_error()
            except InputError as damage:
                results, error = None, str(damage)
            labels = {key: entry.settings[key] for key in axes if key in entry.settings and key != "seed"}
            points.append(Point(entry.name, labels, entry.settings["seed"], results, error))
        return Comparison(manifest.name, [key for key in axes if key != "seed"], points, manifest.notes)

    def write_report(self, manifest: SweepManifest) -> Comparison:
        from ...evaluation.sweep_report import render_sweep  # matplotlib is slow to load

        self.drop_deleted(manifest)
        comparison = self.comparison(manifest)
        for entry, point in zip(manifest.points, comparison.points, strict=True):
            if point.results:
                self.run(entry).refresh_report()
        (self.path / "figures").mkdir(exist_ok=True)
        files = render_sweep(comparison)
        for path in self._figures():
            path.unlink(missing_ok=True)
        files[FIGURE_LIST] = "\n".join(Path(name).name for name in files if name.startswith("figures/")).encode()
        for name, content in files.items():
            write_atomically(self.path / name, content)
        return comparison

    def _figures(self) -> list[Path]:
        listed = self.path / FIGURE_LIST
        return [listed.with_name(name) for name in listed.read_text().splitlines()] if listed.exists() else []

    def _clear(self) -> None:
        manifest = self.read_manifest()
        super()._clear()
        for entry in manifest.points if manifest else []:
            self.run(entry).remove()

    def _outputs(self) -> list[Path]:
        """In a sweep's folder, users may keep figures and runs of their own."""
        tables = (self.path / f"{name}.csv" for name in ("results", "summary", "differences", "curves"))
        made = self._figures() if self.manifest.exists() else [self.path / "figures", self.path / "runs"]
        return [self.report, *tables, *(path for path in made if path.exists())]


def _varied(points: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for point in points for key in point)
    return [key for key in keys if any(point.get(key, ...) != points[0].get(key, ...) for point in points)]
