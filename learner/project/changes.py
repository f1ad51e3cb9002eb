"""The changes to a project: teach, rename, undo and forget. Each ends by fitting the classifier anew."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from ...evaluation.class_metrics import Standing
from ...memory import InputError, Source, Store, ingest
from ...memory.errors import name_some
from ...memory.files import write_atomically
from ...memory.forget import find_images
from ...memory.records import Ids
from ...memory.sources.names import role_of
from ..catalogue import PRETRAINED_SIZE
from ..models.discriminant import Floats
from ..progress import Observer
from ..settings import Settings
from .dataset import Roster
from .features import KeptFeatures
from .fitting import fit
from .folder import Manifest, Model, ProjectFolder, Version
from .forgetting import images_of, take_off_disk
from .groups import find_groups
from .hold_out import tunable
from .inputs import class_name, respelled, speller
from .labelled import Lesson, take_in
from .review import report_of, standing_of
from .stored_images import Pictures

if TYPE_CHECKING:
    from ..models.engine import Engine

MOST_UNDOS = 10


class Change:
    """One change to `model`, under the folder's lock. `engine` is called only if features must be computed."""

    def __init__(self, folder: ProjectFolder, model: Model, engine: Callable[[], "Engine"], observer: Observer) -> None:
        self._folder, self._model, self._engine, self._observer = folder, model, engine, observer
        self._versions, self._undone = model.manifest.versions, model.manifest.undone
        self._roster = folder.roster(self._versions)

    def teach(self, source: Source, settings: Settings) -> Standing:
        version = self._with_backbone(settings)
        source = replace(respelled(source, self._roster.classes), parent="", near_copies=False)
        self._observer.ingesting(len(source))
        report = ingest(self._folder.store, source, self._observer.advance)
        version.tones = report.tones
        lesson = take_in(self._with_test_split_marked(), report.origins)
        notes = report.reading_notes + lesson.notes
        if not lesson.classes:
            raise InputError(f"there is nothing to learn. {notes[-1]}")
        if not version.tuned and self._roster.tuned_on.any():  # the backbone was replaced
            lesson = replace(lesson, roster=lesson.roster.with_tuned_on(()))
        if settings.fine_tune:
            return self._append(*self._fine_tuned(version, lesson, settings, notes), notes)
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
        roster, notes = self._folder.roster(earlier), [f"Undid the {last.change} of {last.date}; 'redo' restores it."]
        if gone := sorted({*self._roster.classes} - {*roster.classes}):
            notes.append(f"No longer classes: {name_some(gone, 20)}")
        return self._commit(earlier, [*self._undone, last], notes)

    def redo(self) -> Standing:
        if not self._undone:
            raise InputError("there is nothing to redo")
        *undone, last = self._undone
        return self._commit([*self._versions, last], undone, [f"Redid the {last.change} of {last.date}."])

    def forget(self, classes: Collection[str], images: Collection[Path | str]) -> Standing:
        rosters = {v.roster + v.backbone: self._folder.roster([v]) for v in self._versions + self._undone}
        try:
            with Store(self._folder.store) as store:
                names, doomed, notes = images_of(classes, self._roster, rosters.values(), store)
                doomed |= set(find_images(store, images))
        except InputError as error:
            if not self._model.manifest.purging:
                raise
            self._commit(self._versions, self._undone, [], purge=True)  # this may be its retry, by a name that is gone
            raise InputError(f"an interrupted forget is now complete. As for this one, {error}") from error

        def scrubbed(version: Version) -> Version:
            roster = rosters[version.roster + version.backbone].without(doomed, names)
            return version.model_copy(update={"roster": self._folder.add("rosters", roster.to_bytes())})

        notes.insert(0, f"Forgot {len(doomed):,} of the images. This can't be undone.")
        if any(version.tuned for version in self._versions + self._undone):
            notes.append("The fine-tuned backbone has not unlearned them.")
        return self._commit([*map(scrubbed, self._versions)], [*map(scrubbed, self._undone)], notes, purge=True)

    def _with_test_split_marked(self) -> Roster:
        """Format 1 didn't record why an image is held out. One that came from a test folder must stay so."""
        entries = self._roster.entries
        if not (unknown := [image for image, entry in entries.items() if entry.held_out and not entry.is_test]):
            return self._roster
        with Store(self._folder.store) as store:
            origins = zip(unknown, map(Pictures(store).origin, unknown), strict=True)
            tests = [image for image, origin in origins if role_of(origin.split("/")[0]) in ("test", "val")]
        return Roster({**entries, **{image: entries[image]._replace(is_test=True) for image in tests}})

    def _with_backbone(self, settings: Settings) -> Version:
        """The next version, before its roster is known. It has a new backbone if one is asked for."""
        last = self._versions[-1] if self._versions else None
        framing = settings.framing or (last.framing if last else "whole")
        same_backbone = last and last.model_copy(update={"change": "teach", "date": _now(), "framing": framing})
        if same_backbone and not settings.backbone:
            if settings.image_size not in (None, size := same_backbone.image_size):
                raise InputError(f"the project's images have {size} px: to change that, give --backbone too")
            return same_backbone
        from ..models.pretrained import Pretrained

        size = settings.image_size or (last.image_size if last else PRETRAINED_SIZE)
        backbone = Pretrained.named(str(settings.with_recipe().backbone), size)
        name = self._folder.add("backbones", backbone.to_bytes())
        if same_backbone and name == same_backbone.original:  # given again, as on the first teach: fine-tuning is kept
            return same_backbone
        return Version(
            change="teach",
            date=_now(),
            roster="",
            backbone=name,
            original=name,
            source=backbone.description.source,
            image_size=size,
            framing=framing,
        )

    def _fine_tuned(
        self, version: Version, lesson: Lesson, settings: Settings, notes: list[str]
    ) -> tuple[Version, Roster]:
        from ..models.engine import load
        from ..training.exemplars import Images
        from .fine_tuning import fine_tune

        backbone, engine, roster = load(self._folder.file("backbones", version.backbone)), self._engine(), lesson.roster
        tuned_on = set(roster.ids[roster.tuned_on].tolist())
        with Store(self._folder.store) as store, engine.computing():
            pictures = Pictures(store)

            def images(ids: Ids) -> Images:
                tuned_on.update(ids.tolist())
                return Images(ids, pictures.pixels(ids, version.image_size, version.framing, engine.threads))

            features = self._features(version, roster.ids, pictures)
            allowed = tunable(roster, find_groups(features, roster.labels, roster.given_groups, roster.held_out))
            settings = settings.with_recipe()
            repaired = fine_tune(backbone, lesson, allowed, features, images, settings, engine, self._observer)
        if repaired:
            notes.append(f"Found forgotten after fine-tuning, and trained on again: {name_some(repaired, 20)}")
        name = self._folder.add("backbones", backbone.to_bytes())
        return version.model_copy(update={"backbone": name}), roster.with_tuned_on(tuned_on)

    def _features(self, version: Version, ids: Ids, pictures: Pictures) -> Floats:
        kept = KeptFeatures(self._folder.features / version.features)
        if len(lacking := kept.lacking(ids)):
            engine = self._engine()
            extractor = engine.extractor(self._folder.file("backbones", version.backbone))

            def computed() -> Iterator[tuple[Ids, Floats]]:
                for part in (lacking[rows] for rows in extractor.portions(len(lacking))):
                    yield part, extractor(pictures.pixels(part, version.image_size, version.framing, engine.threads))
                    self._observer.advance(len(part))

            self._observer.begin(f"Looking at {len(lacking):,} images", len(lacking))
            with engine.computing():
                kept.add(computed())
        return kept.of(ids)

    def _append(self, version: Version, roster: Roster, notes: list[str]) -> Standing:
        if self._versions and (self._roster, self._versions[-1].features) == (roster, version.features):
            return self._commit(self._versions, self._undone, [*notes, "Nothing has changed."])
        version.roster = self._folder.add("rosters", roster.to_bytes())
        return self._commit([*self._versions, version], [], notes, roster=roster)

    def _commit(
        self,
        versions: list[Version],
        undone: list[Version],
        notes: list[str],
        purge: bool = False,
        roster: Roster | None = None,
    ) -> Standing:
        """`roster` is the last version's, if the caller has it at hand."""
        roster, before, kept = (
            roster or self._folder.roster(versions),
            self._model.manifest,
            versions[-MOST_UNDOS - 1 :],
        )
        shortened = before.shortened or kept != versions
        manifest = Manifest(versions=kept, undone=undone, shortened=shortened, purging=purge or before.purging)
        model = Model(manifest)
        with Store(self._folder.store) as store:
            pictures = Pictures(store)
            if roster.classes:
                features = self._features(kept[-1], roster.ids, pictures)
                groups = find_groups(features, roster.labels, roster.given_groups, roster.held_out)
                model = Model(manifest, *fit(features, roster, groups))
                manifest.standing = standing_of(model, roster, groups, self._model, self._roster)
            # Only `forget` takes images out of a roster, so the newest has all that a redo could restore.
            restorable = roster.entries.keys() | self._folder.roster(undone[:1]).entries.keys()
            manifest.standing.undone = len(restorable) - len(roster.entries)
            manifest.purging |= pictures.count_besides(restorable) > 0
            report = report_of(self._folder.path.resolve().name, model, roster, pictures, notes)
        self._folder.commit(model)
        write_atomically(self._folder.report, report.encode())
        try:
            if manifest.purging:
                take_off_disk(self._folder, model)
        except (InputError, OSError) as error:
            problem = f"removed images are out of the model, but still on disk until the next change: {error}"
            if purge:
                raise OSError(problem) from error
            notes = [*notes, f"Some {problem}"]
        return manifest.standing.model_copy(update={"notes": notes})


def _now() -> str:
    return f"{datetime.now():%Y-%m-%d %H:%M}"
