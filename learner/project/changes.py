"""The changes to a project: teach, rename, undo and forget. Each ends by fitting the classifier anew."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from ...evaluation.class_metrics import Metrics
from ...evaluation.metrics import Floats
from ...memory import InputError, Source, Store, ingest
from ...memory.decoding import Pixels
from ...memory.errors import name_some
from ...memory.files import write_atomically
from ...memory.forget import find_images
from ...memory.records import Ids
from ...memory.sources.names import role_of
from ..inference.backbone_file import trained_on
from ..inference.predictor import portions
from ..inference.saved_model import ModelDescription, SavedModel, add_backbone
from ..models.engine import Engine
from ..models.onnx_files import graphs_of
from ..prefetch import prefetched
from ..progress import Observer
from ..settings import Settings
from .dataset import DatasetVersion
from .features import FeatureCache
from .fitting import fit
from .folder import Manifest, Project, ProjectFolder, Version
from .forgetting import images_of, purge_removed
from .groups import find_groups
from .hold_out import tunable
from .inputs import class_name, respelled, speller
from .labelled import LabelledImages, add_images
from .review import metrics_of, report_of
from .stored_images import StoredImages
from .versions import next_version, now

MOST_UNDOS = 10


class Change:
    """One change to `project`, under the folder's lock. `engine` is called only if features must be computed."""

    def __init__(
        self, folder: ProjectFolder, project: Project, engine: Callable[[], Engine], observer: Observer
    ) -> None:
        self._folder, self._project, self._engine, self._observer = folder, project, engine, observer
        self._versions, self._undone = project.manifest.versions, project.manifest.undone
        self._dataset = folder.dataset(self._versions)
        self._work: list[str] = []  # what was computed where

    def teach(self, source: Source, settings: Settings) -> Metrics:
        version = next_version(self._folder, self._versions[-1] if self._versions else None, settings)
        source = replace(respelled(source, self._dataset.classes), parent="", near_copies=False)
        self._observer.ingesting(len(source))
        report = ingest(self._folder.store, source, self._observer.advance)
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
        if settings.fine_tune:
            return self._append(*self._fine_tuned(version, labelled, settings, notes), notes)
        return self._append(version, labelled.dataset, notes)

    def rename(self, old: str, new: str) -> Metrics:
        spell = speller(self._dataset.classes)
        if (old := spell(old)) not in self._dataset.classes:
            raise InputError(f"the project has no class {old!r}")
        new = class_name(new) if spell(new) == old else spell(new)
        note = (
            f"Merged {old!r} into {new!r}." if new in {*self._dataset.classes} - {old} else f"{old!r} is now {new!r}."
        )
        version = self._versions[-1].model_copy(update={"change": "rename", "date": now()})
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

    def forget(self, classes: Collection[str], images: Collection[Path | str]) -> Metrics:
        datasets = {v.dataset + v.backbone: self._folder.dataset([v]) for v in self._versions + self._undone}
        try:
            with Store(self._folder.store) as store:
                names, doomed, notes = images_of(classes, self._dataset, datasets.values(), store)
                doomed |= set(find_images(store, images))
        except InputError as error:
            if not self._project.manifest.purging:
                raise
            self._commit(self._versions, self._undone, [], purge=True)  # this may be its retry, by a name that is gone
            raise InputError(f"an interrupted forget is now complete. As for this one, {error}") from error

        def scrubbed(version: Version) -> Version:
            dataset = datasets[version.dataset + version.backbone].without(doomed, names)
            return version.model_copy(update={"dataset": self._folder.add_dataset(dataset)})

        notes.insert(0, f"Forgot {len(doomed):,} of the images. This can't be undone.")
        if any(version.tuned for version in self._versions + self._undone):
            notes.append("The fine-tuned backbone has not unlearned them.")
        return self._commit([*map(scrubbed, self._versions)], [*map(scrubbed, self._undone)], notes, purge=True)

    def _with_test_split_marked(self) -> DatasetVersion:
        """Format 1 didn't record why an image is held out. One that came from a test folder must stay so."""
        entries = self._dataset.entries
        if not (unknown := [image for image, entry in entries.items() if entry.held_out and not entry.is_test]):
            return self._dataset
        with Store(self._folder.store) as store:
            origins = zip(unknown, map(StoredImages(store).origin, unknown), strict=True)
            tests = [image for image, origin in origins if role_of(origin.split("/")[0]) in ("test", "val")]
        return DatasetVersion({**entries, **{image: entries[image]._replace(is_test=True) for image in tests}})

    def _fine_tuned(
        self, version: Version, labelled: LabelledImages, settings: Settings, notes: list[str]
    ) -> tuple[Version, DatasetVersion]:
        from ..models.pretrained import Pretrained
        from ..training.exemplars import Images
        from .fine_tuning import FineTuner

        file, engine, dataset = self._folder.backbone(version), self._engine(), labelled.dataset
        backbone, tuned_on = Pretrained.load(file), set(dataset.ids[dataset.tuned_on].tolist())
        with Store(self._folder.store) as store, engine.computing():
            stored = StoredImages(store)

            def load(ids: Ids) -> Images:
                tuned_on.update(ids.tolist())
                return Images.of(ids, stored.pixels(ids, version.image_size, version.framing, engine.threads))

            features = self._features(version, dataset.ids, stored)
            allowed = tunable(dataset, find_groups(features, dataset.labels, dataset.given_groups, dataset.held_out))
            ids = {name: dataset.ids[(dataset.labels == label) & allowed] for label, name in enumerate(dataset.classes)}
            old = {name: features[dataset.ids.searchsorted(ids[name])] for name in ids if name not in labelled.classes}
            tuner = FineTuner(backbone, ids, load, settings.with_recipe(), engine.hardware, self._observer)
            repaired = tuner.fine_tune(old)
        self._work.append(f"Fine-tuned on {engine.hardware.name}.")
        if repaired:
            notes.append(f"Found forgotten after fine-tuning, and trained on again: {name_some(repaired, 20)}")
        name = add_backbone(self._folder.path, backbone.to_bytes(trained_on(file)))
        return version.model_copy(update={"backbone": name}), dataset.with_tuned_on(tuned_on)

    def _features(self, version: Version, ids: Ids, stored: StoredImages) -> Floats:
        kept = FeatureCache(self._folder.features / version.features)
        if len(lacking := kept.lacking(ids)):
            engine = self._engine()
            extractor = engine.extractor(self._folder.backbone(version), version.int8)

            def decoded(part: Ids) -> Pixels:
                return stored.pixels(part, version.image_size, version.framing, engine.threads)

            def computed() -> Iterator[tuple[Ids, Floats]]:
                for part, pixels in prefetched(decoded, [lacking[rows] for rows in portions(extractor, len(lacking))]):
                    yield part, extractor(pixels)
                    self._observer.advance(len(part))

            self._observer.begin(f"Looking at {len(lacking):,} images on {extractor.place}", len(lacking))
            kept.add(computed())
            self._work.append(f"Computed the features of {len(lacking):,} images on {extractor.place}.")
            graphs_of(self._folder.backbone(version))  # a model from a GPU may be copied to a machine without one
        return kept.of(ids)

    def _append(self, version: Version, dataset: DatasetVersion, notes: list[str]) -> Metrics:
        if self._versions and (self._dataset, self._versions[-1].features) == (dataset, version.features):
            return self._commit(self._versions, self._undone, [*notes, "Nothing has changed."])
        version.dataset = self._folder.add_dataset(dataset)
        return self._commit([*self._versions, version], [], notes, dataset=dataset)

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
        project = Project(manifest)
        with Store(self._folder.store) as store:
            stored = StoredImages(store)
            if dataset.classes:
                features = self._features(kept[-1], dataset.ids, stored)
                groups = find_groups(features, dataset.labels, dataset.given_groups, dataset.held_out)
                classifier, out_of_fold = fit(features, dataset, groups)
                description = ModelDescription(
                    classes=dataset.classes,
                    preparation=kept[-1].preparation,
                    backbone=kept[-1].backbone,
                    int8=kept[-1].int8,
                )
                project = Project(manifest, SavedModel(self._folder.path, description, classifier), out_of_fold)
                manifest.metrics = metrics_of(project, dataset, groups, self._project, self._dataset)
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
        return manifest.metrics.model_copy(update={"notes": notes + self._work})
