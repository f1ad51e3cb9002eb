"""The changes to a project: teach, rename, undo and forget. Each ends by fitting the classifier anew."""

from collections.abc import Callable, Collection
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...evaluation.standing import Standing
from ...memory import InputError, Source, Store, ingest
from ...memory.errors import name_some
from ...memory.findings import skipped
from ...memory.forget import find_images, retain
from ...memory.records import Ids
from ..catalogue import PRETRAINED_SIZES
from ..discriminant import Floats
from ..progress import Observer
from ..settings import Settings
from .classifier import fit
from .features import KeptFeatures
from .folder import Manifest, Model, ProjectFolder, Version
from .lessons import Lesson, class_name, respelled, speller, take_in
from .pictures import Pictures
from .review import standing_of, write_report
from .roster import Roster

if TYPE_CHECKING:
    from .backbone import Engine

MOST_UNDOS = 10
IMAGES_AT_ONCE = 64


class Change:
    """One change to `model`, under the folder's lock. `engine` is called only if features must be computed."""

    def __init__(self, folder: ProjectFolder, model: Model, engine: Callable[[], "Engine"], observer: Observer) -> None:
        self._folder, self._model, self._engine, self._observer = folder, model, engine, observer
        self._versions = model.manifest.versions
        self._roster = folder.roster(self._versions)
        if model.manifest.purging:
            self._purge(model)

    def teach(self, source: Source, settings: Settings) -> Standing:
        version = self._with_backbone(settings)
        source = respelled(source, self._roster.classes)
        self._observer.ingesting(len(source))
        report = ingest(self._folder.store, source, self._observer.advance)
        with Store(self._folder.store) as store:
            lesson = take_in(self._roster, report.origins, Pictures(store).for_testing())
        notes = [*source.notes, *skipped(report.unreadable), *lesson.notes]
        if not lesson.classes:
            raise InputError(f"there is nothing to learn. {notes[-1]}")
        if settings.fine_tune:
            version = self._fine_tuned(version, lesson, settings, notes)
        return self._append(version, lesson.roster, notes)

    def rename(self, old: str, new: str) -> Standing:
        spell = speller(self._roster.classes)
        if (old := spell(old)) not in self._roster.classes:
            raise InputError(f"the project has no class {old!r}")
        new = class_name(new) if spell(new) == old else spell(new)
        note = f"Merged {old!r} into {new!r}." if new in {*self._roster.classes} - {old} else f"{old!r} is now {new!r}."
        version = self._versions[-1].model_copy(update={"change": "rename", "date": _now()})
        return self._append(version, self._roster.renamed(old, new), [note])

    def undo(self) -> Standing:
        if not self._versions or (len(self._versions) == 1 and self._model.manifest.shortened):
            raise InputError(f"there is nothing to undo: a project keeps its last {MOST_UNDOS} changes")
        *earlier, last = self._versions
        return self._commit(earlier, [f"Undid the {last.change} of {last.date}."]).manifest.standing

    def forget(self, classes: Collection[str], images: Collection[Path | str]) -> Standing:
        rosters = [self._folder.roster([version]) for version in self._versions]
        with Store(self._folder.store) as store:
            # What was undone is still in the store, and can be forgotten too.
            known = [*store.classes(), *(name for roster in rosters for name in roster.classes)]
            doomed = set(find_images(store, images))
        names = set(map(speller(known), classes))
        if unknown := sorted(names - set(known)):
            raise InputError(f"the project has no class {name_some(unknown)}, so nothing was forgotten")
        doomed |= {image for image, entry in self._roster.entries.items() if entry.label in names}
        versions = [
            version.model_copy(update={"roster": self._folder.add("rosters", roster.without(doomed, names).to_bytes())})
            for version, roster in zip(self._versions, rosters, strict=True)
        ]
        notes = [f"Forgot {len(doomed):,} of the images, in the undo history too."]
        notes += ["The fine-tuned backbone has not unlearned them."] * any(version.tuned for version in versions)
        self._purge(model := self._commit(versions, notes, purging=True))
        return model.manifest.standing

    def _with_backbone(self, settings: Settings) -> Version:
        """The next version, before its roster is known. It has a new backbone if one is asked for."""
        last = self._versions[-1] if self._versions else None
        if last and not settings.backbone:
            if settings.image_size not in (None, last.image_size):
                raise InputError(f"the project's images have {last.image_size} px: to change that, give --backbone too")
            return last.model_copy(update={"change": "teach", "date": _now()})
        from ..pretrained import Pretrained

        size = settings.image_size or (last.image_size if last else PRETRAINED_SIZES[1])
        backbone = Pretrained.named(str(settings.with_recipe().backbone), size)
        source = backbone.description.source
        if last and last.tuned and (source, size) == (last.source, last.image_size):  # as on the first teach
            return last.model_copy(update={"change": "teach", "date": _now()})
        name = self._folder.add("backbones", backbone.to_bytes())
        return Version(
            change="teach", date=_now(), roster="", backbone=name, source=source, image_size=size, tuned=False
        )

    def _fine_tuned(self, version: Version, lesson: Lesson, settings: Settings, notes: list[str]) -> Version:
        from ..exemplars import Images
        from .backbone import load
        from .fine_tuning import fine_tune

        backbone, engine = load(self._folder.file("backbones", version.backbone)), self._engine()
        with Store(self._folder.store) as store:
            pictures = Pictures(store)
            repaired = fine_tune(
                backbone,
                lesson,
                self._features(version, lesson.roster.ids, pictures),
                lambda ids: Images(ids, pictures.pixels(ids, version.image_size, engine.threads)),
                settings.with_recipe(),
                engine,
                self._observer,
            )
        notes += [f"Found forgotten after fine-tuning, and trained on again: {name_some(repaired, 20)}"] * bool(
            repaired
        )
        return version.model_copy(
            update={"backbone": self._folder.add("backbones", backbone.to_bytes()), "tuned": True}
        )

    def _features(self, version: Version, ids: Ids, pictures: Pictures) -> Floats:
        kept = KeptFeatures(self._folder.features / version.backbone)
        if len(lacking := kept.lacking(ids)):
            engine = self._engine()
            extractor = engine.extractor(self._folder.file("backbones", version.backbone))

            def compute(ids: Ids) -> Floats:
                parts = []
                for start in range(0, len(ids), size := max(IMAGES_AT_ONCE, extractor.batch_size)):
                    parts.append(
                        extractor(pictures.pixels(ids[start : start + size], version.image_size, engine.threads))
                    )
                    self._observer.advance(len(parts[-1]))
                return np.concatenate(parts)

            self._observer.begin(f"Looking at {len(lacking):,} images", len(lacking))
            kept.add(lacking, compute)
        return kept.of(ids)

    def _append(self, version: Version, roster: Roster, notes: list[str]) -> Standing:
        version.roster = self._folder.add("rosters", roster.to_bytes())
        # A teach that changes nothing is not a step to undo.
        same = self._versions and (version.roster, version.backbone) == (
            self._versions[-1].roster,
            self._versions[-1].backbone,
        )
        return self._commit(self._versions if same else [*self._versions, version], notes).manifest.standing

    def _commit(self, versions: list[Version], notes: list[str], purging: bool = False) -> Model:
        roster, shortened = (
            self._folder.roster(versions),
            self._model.manifest.shortened or len(versions) > MOST_UNDOS + 1,
        )
        manifest = Manifest(versions=versions[-MOST_UNDOS - 1 :], shortened=shortened, purging=purging)
        model = Model(manifest)
        with Store(self._folder.store) as store:
            pictures = Pictures(store)
            if roster.entries:
                model = Model(
                    manifest, *fit(self._features(versions[-1], roster.ids, pictures), roster, versions[-1].tuned)
                )
                manifest.standing = standing_of(model, roster, self._model, self._roster)
            self._folder.commit(model)
            write_report(self._folder, model, roster, pictures, notes)
        manifest.standing.notes = notes
        return model

    def _purge(self, model: Model) -> None:
        """Take all that no version has off the disk. If this is interrupted, the next change finishes it."""
        rosters = (self._folder.roster([version]).ids for version in model.manifest.versions)
        wanted = np.unique(np.concatenate([np.empty(0, np.int64), *rosters]))
        for folder in self._folder.features.glob("*"):
            KeptFeatures(folder).retain(wanted)
        retain(self._folder.store, wanted)
        with Store(self._folder.store) as store:  # the old one may show them
            write_report(self._folder, model, self._folder.roster(model.manifest.versions), Pictures(store), [])
        model.manifest.purging = False
        self._folder.commit(model)


def _now() -> str:
    return f"{datetime.now():%Y-%m-%d %H:%M}"
