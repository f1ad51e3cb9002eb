"""The changes to a project: teach, review, rename, undo and the rest. Each ends by fitting the classifier anew."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from ...evaluation.class_metrics import Metrics
from ...memory import IngestReport, InputError, Source, Store, ingest
from ...memory.errors import name_some
from ...memory.files import write_atomically
from ...memory.forget import find_images
from ...memory.sources.names import role_of
from ..inference.backbone_file import trained_on
from ..inference.saved_model import ModelDescription, SavedModel
from ..settings import Settings
from .dataset import DatasetVersion
from .extraction import Extraction
from .fitting import fit
from .folder import Manifest, Project, Version
from .forgetting import images_of, purge_removed
from .inputs import class_name, respelled, speller
from .labelled import add_images
from .operating_point import OperatingPoint, blank_warning, thresholds_for
from .packing import pack
from .reporting import metrics_of, report_of
from .stored_images import StoredImages
from .versions import next_version, now

MOST_UNDOS = 10


class Change:
    """One change to `project`, under its folder's lock."""

    def __init__(self, project: Project, extraction: Extraction) -> None:
        self._project, self._extraction = project, extraction
        self._folder, self._observer = extraction.folder, extraction.observer
        self._versions, self._undone = project.manifest.versions, project.manifest.undone
        self._dataset = self._folder.dataset(self._versions)
        self._insists = False  # on its operating point: only the change that sets one may fail for it

    def teach(self, source: Source, settings: Settings) -> Metrics:
        version = next_version(self._folder, self._versions[-1] if self._versions else None, settings)
        if self._versions and (settings.fine_tune or version.features != self._versions[-1].features):
            with Store(self._folder.store) as store:
                StoredImages(store).require(self._dataset.ids)
        report = self._ingest(source)
        version.tones = report.tones
        labelled = add_images(self._with_test_split_marked(), report.origins)
        notes = report.reading_notes + labelled.notes
        if not labelled.classes:
            raise InputError(f"there is nothing to learn. {notes[-1]}")
        dataset = labelled.dataset
        # A run's backbone has seen images too. What a replaced backbone was tuned on no longer matters.
        seen = dataset.entries.keys() & trained_on(self._folder.backbone(version)).tolist()
        if seen:
            notes.append(f"Not in the estimate, as the backbone's run trained on them: {len(seen):,} images.")
        if version.tuned:
            seen |= {image for image, entry in dataset.entries.items() if entry.tuned_on}
        if seen or self._dataset.tuned_on.any():
            labelled = replace(labelled, dataset=dataset.with_tuned_on(seen))
        if not settings.fine_tune:
            return self._append(version, labelled.dataset, notes)
        from .improving import Improver  # loads torch

        with Store(self._folder.store) as store:
            improver = Improver(version, labelled, self._extraction, StoredImages(store))
            improver.improve(settings.with_recipe())
        return self._append(improver.best.version, improver.best.dataset, notes + improver.notes)

    def review(self, labels: Mapping[str, str], new: Source | None) -> Metrics:
        """`labels` are for images of the project, each given as for `forget`. All labels count as confirmed."""
        version, dataset, notes = self._following("review"), self._dataset, []
        spell, reviewed = speller(dataset.classes), {}
        with Store(self._folder.store) as store:
            for image, label in zip(self._find(labels, store, "relabelled"), labels.values(), strict=True):
                if image not in dataset.entries:
                    raise InputError(f"image {image} is no longer in the project, as its teach was undone")
                reviewed[image] = spell(label)
        if changed := sum(label != dataset.entries[image].label for image, label in reviewed.items()):
            notes.append(f"Labels corrected: {changed:,}.")
        if changed < len(reviewed):
            notes.append(f"Labels confirmed: {len(reviewed) - changed:,}.")
        if new:
            report = self._ingest(respelled(new, [*dataset.classes, *reviewed.values()]))
            labelled = add_images(self._with_test_split_marked(), report.origins)
            version.tones, dataset, notes = (
                report.tones,
                labelled.dataset,
                notes + report.reading_notes + labelled.notes,
            )
            clear = [image for image, places in report.origins.items() if len(places) == 1]
            reviewed = {image: dataset.entries[image].label for image in clear} | reviewed
        if added := sorted(set(reviewed.values()) - set(self._dataset.classes)):
            notes.append(f"New classes: {name_some(added, 20)}")
        return self._append(version, dataset.reviewed(reviewed), notes)

    def set_operating_point(self, point: OperatingPoint | None) -> Metrics:
        if point and point.good:
            point = point.model_copy(update={"good": self._known_class(point.good)})
        version = self._following("threshold").model_copy(update={"operating_point": point})
        self._insists = True
        return self._append(version, self._dataset, [])

    def rename(self, old: str, new: str) -> Metrics:
        spell, old = speller(self._dataset.classes), self._known_class(old)
        new = class_name(new) if spell(new) == old else spell(new)
        note = (
            f"Merged {old!r} into {new!r}." if new in {*self._dataset.classes} - {old} else f"{old!r} is now {new!r}."
        )
        version = self._following("rename")
        if (point := version.operating_point) and point.good == old:
            version.operating_point = point.model_copy(update={"good": new})
            note += f" The operating point's good class is now {new!r}."
        return self._append(version, self._dataset.renamed(old, new), [note])

    def undo(self) -> Metrics:
        if not self._versions or (len(self._versions) == 1 and self._project.manifest.shortened):
            raise InputError(f"there is nothing to undo: a project keeps its last {MOST_UNDOS} changes")
        *earlier, last = self._versions
        dataset, notes = self._folder.dataset(earlier), [f"Undid the {last.change} of {last.date}; 'redo' restores it."]
        if gone := sorted({*self._dataset.classes} - {*dataset.classes}):
            notes.append(f"No longer classes: {name_some(gone, 20)}")
        return self._commit(earlier, [*self._undone, last], notes)

    def redo(self) -> Metrics:
        if not self._undone:
            raise InputError("there is nothing to redo")
        *undone, last = self._undone
        return self._commit([*self._versions, last], undone, [f"Redid the {last.change} of {last.date}."])

    def forget(self, classes: Collection[str], images: Collection[str]) -> Metrics:
        datasets = {v.dataset + v.backbone: self._folder.dataset([v]) for v in self._versions + self._undone}
        try:
            with Store(self._folder.store) as store:
                names, doomed, notes = images_of(classes, self._dataset, datasets.values(), store)
                doomed |= set(self._find(images, store, "forgotten"))
        except InputError as error:
            if not self._project.manifest.purging:
                raise
            self._commit(self._versions, self._undone, [], purge=True)  # this may be its retry, by a name that is gone
            raise InputError(f"an interrupted forget is now complete. As for this one, {error}") from error

        def scrubbed(version: Version) -> Version:
            dataset = datasets[version.dataset + version.backbone].without(doomed, names)
            point = version.operating_point
            point = None if point and point.good and point.good not in dataset.classes else point
            return version.model_copy(update={"dataset": self._folder.add_dataset(dataset), "operating_point": point})

        notes.insert(0, f"Forgot {len(doomed):,} of the images. This can't be undone.")
        versions, undone = [*map(scrubbed, self._versions)], [*map(scrubbed, self._undone)]
        if versions and self._versions[-1].operating_point != versions[-1].operating_point:
            notes.append("The operating point went with its good class, so every image gets an answer.")
        if any(version.tuned for version in self._versions + self._undone):
            notes.append("The fine-tuned backbone has not unlearned them.")
        return self._commit(versions, undone, notes, purge=True)

    def pack(self, out: Path) -> None:
        pack(self._project, self._with_test_split_marked(), self._extraction, out)

    def _with_test_split_marked(self) -> DatasetVersion:
        """Format 1 didn't record why an image is held out. One that came from a test folder must stay so."""
        entries = self._dataset.entries
        if not (unknown := [image for image, entry in entries.items() if entry.held_out and not entry.is_test]):
            return self._dataset
        with Store(self._folder.store) as store:
            stored = StoredImages(store)
            held = compress(unknown, stored.holds(np.array(unknown)))
            tests = [image for image in held if role_of(stored.origin(image).split("/")[0]) in ("test", "val")]
        return DatasetVersion({**entries, **{image: entries[image]._replace(is_test=True) for image in tests}})

    def _following(self, change: str) -> Version:
        if not self._dataset.classes:
            raise InputError(f"{self._folder.path} knows no class: teach it some with 'amu teach'")
        return self._versions[-1].model_copy(update={"change": change, "date": now()})

    def _known_class(self, typed: str) -> str:
        if (name := speller(self._dataset.classes)(typed)) not in self._dataset.classes:
            raise InputError(f"the project has no class {name!r}")
        return name

    def _ingest(self, source: Source) -> IngestReport:
        source = replace(respelled(source, self._dataset.classes), parent="", near_copies=False)
        self._observer.ingesting(len(source))
        return ingest(self._folder.store, source, self._observer.advance)

    def _find(self, images: Collection[str], store: Store, outcome: str) -> list[int]:
        """Each one's id. A packed project knows ids whose images are not in its store."""
        return find_images(store, images, outcome, known=self._dataset.entries.keys())

    def _append(self, version: Version, dataset: DatasetVersion, notes: list[str]) -> Metrics:
        last = self._versions[-1] if self._versions else None
        is_same = last and (last.features, last.operating_point) == (version.features, version.operating_point)
        if is_same and dataset == self._dataset:
            return self._commit(self._versions, self._undone, [*notes, "Nothing has changed."])
        version.dataset = self._folder.add_dataset(dataset)
        return self._commit([*self._versions, version], [], notes, dataset=dataset)

    def _fitted(self, manifest: Manifest, dataset: DatasetVersion, stored: StoredImages, notes: list[str]) -> Project:
        """Fills in the manifest's metrics, and may add to `notes`."""
        version = manifest.versions[-1]
        features = self._extraction.features(version, dataset.ids, stored)
        groups = version.groups(features, dataset)
        fitted = fit(features, dataset, groups)
        description = ModelDescription(
            classes=dataset.classes, preparation=version.preparation, backbone=version.backbone, int8=version.int8
        )
        project = Project(manifest, SavedModel(self._folder.path, description, fitted.classifier), fitted.out_of_fold)
        manifest.metrics = metrics_of(project, dataset, groups, self._project, self._dataset)
        if not (point := version.operating_point):
            return project
        if point.good and point.good not in dataset.classes:
            notes.append(f"The good class {point.good!r} is gone, so the operating point has no effect: set it again.")
            return project
        description.thresholds, manifest.metrics.answers, problem = thresholds_for(point, fitted, dataset, groups)
        if problem and self._insists:
            raise InputError(f"the project can't do that: {problem}. Teach it more images, or ask for less")
        if problem:
            notes.append(f"The project now answers 'unsure' in place of {point.good or 'any class'}: {problem}.")
        notes += blank_warning(point, dataset, stored, version.preparation)
        return project

    def _commit(
        self,
        versions: list[Version],
        undone: list[Version],
        notes: list[str],
        purge: bool = False,
        dataset: DatasetVersion | None = None,
    ) -> Metrics:
        """`dataset` is the last version's, if the caller has it at hand."""
        dataset = dataset or self._folder.dataset(versions)
        before, kept = self._project.manifest, versions[-MOST_UNDOS - 1 :]
        shortened = before.shortened or kept != versions
        manifest = Manifest(versions=kept, undone=undone, shortened=shortened, purging=purge or before.purging)
        with Store(self._folder.store) as store:
            stored = StoredImages(store)
            project = self._fitted(manifest, dataset, stored, notes) if dataset.classes else Project(manifest)
            # Only `forget` takes images out of a dataset, so the newest has all that a redo could restore.
            restorable = dataset.entries.keys() | self._folder.dataset(undone[:1]).entries.keys()
            manifest.metrics.undone = len(restorable) - len(dataset.entries)
            manifest.purging |= stored.count_besides(restorable) > 0
            report = report_of(self._folder.path.resolve().name, project, dataset, stored, notes)
        self._folder.commit(project)
        write_atomically(self._folder.report, report.encode())
        try:
            if manifest.purging:
                purge_removed(self._folder, project)
        except (InputError, OSError) as error:
            problem = f"removed images are out of the model, but still on disk until the next change: {error}"
            if purge:
                raise OSError(problem) from error
            notes = [*notes, f"Some {problem}"]
        return manifest.metrics.model_copy(update={"notes": notes + self._extraction.notes})
