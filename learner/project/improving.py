"""What --fine-tune does: it tries changes to the backbone in turn, and keeps those that win in cross-validation."""

from typing import NamedTuple

import torch

from ...evaluation.contest import contest
from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.errors import name_some
from ...memory.records import Ids
from ..inference.backbone_file import trained_on
from ..inference.saved_model import add_backbone
from ..models.inputs import as_input
from ..models.pretrained import Pretrained
from ..settings import Settings
from ..training.exemplars import Images
from .dataset import DatasetVersion
from .extraction import Extraction
from .fine_tuning import FineTuner
from .fitting import fit
from .folder import Version
from .hold_out import tunable
from .labelled import LabelledImages
from .stored_images import StoredImages

IMAGES_FOR_PATCHES, BATCH = 160, 8


class Candidate(NamedTuple):
    """`remark` is for the user, if it is kept."""

    version: Version
    dataset: DatasetVersion
    features: Floats
    remark: str = ""


class Improver:
    """`best` is the backbone to keep, and `notes` say why."""

    def __init__(
        self, version: Version, labelled: LabelledImages, extraction: Extraction, stored: StoredImages
    ) -> None:
        self._taught, self._extraction, self._stored = labelled.classes, extraction, stored
        self._engine, dataset = extraction.engine(), labelled.dataset
        self.best = Candidate(version, dataset, extraction.features(version, dataset.ids, stored))
        self._groups = version.groups(self.best.features, dataset)
        self.notes: list[str] = []

    def improve(self, settings: Settings) -> None:
        with self._engine.computing():
            if (backbone := self._backbone()).can_add_patches:
                self._consider("adding features of each image's most unusual patches", self._with_patches(backbone))
            self._consider("training the backbone", self._trained(self._backbone(), settings))
        self._extraction.notes.append(f"Fine-tuned on {self._engine.hardware.name}.")

    def _consider(self, change: str, candidate: Candidate) -> None:
        before, after = (fit(each.features, each.dataset, self._groups) for each in (self.best, candidate))
        labels, rows = candidate.dataset.labels, before.for_choices & after.for_choices
        if not rows.any():
            self.notes.append(f"Not kept: {change}. There are too few images to judge it on.")
            return
        predictions = before.out_of_fold.predicted[rows], after.out_of_fold.predicted[rows]
        result = contest(labels[rows], *predictions, self._groups[rows])
        said = f"On {rows.sum():,} images, the macro-F1 went from {result.before:.1f}% to {result.after:.1f}%"
        if result.is_won:
            self.best = candidate
            self.notes.append(f"Kept: {change}. {said}. {candidate.remark}".strip())
            return
        if result.after > result.before:
            said += ", but the accuracy fell" if result.is_less_accurate else ", which may be luck"
        self.notes.append(f"Not kept: {change}. {said}.")

    def _with_patches(self, backbone: Pretrained) -> Candidate:
        dataset, hardware = self.best.dataset, self._engine.hardware
        ids = dataset.ids[~dataset.held_out][:IMAGES_FOR_PATCHES]  # in the order of their hashes, so at random
        batches = torch.from_numpy(self._pixels(ids)).split(BATCH)
        inputs = (as_input(hardware.upload(batch), torch.float32) for batch in batches)
        return self._candidate(backbone.to(hardware.device).eval().with_patches(inputs), dataset)

    def _trained(self, backbone: Pretrained, settings: Settings) -> Candidate:
        dataset, features = self.best.dataset, self.best.features
        tuned_on, allowed = set(dataset.ids[dataset.tuned_on].tolist()), tunable(dataset, self._groups)

        def load(ids: Ids) -> Images:
            tuned_on.update(ids.tolist())
            return Images.of(ids, self._pixels(ids))

        ids = {name: dataset.ids[(dataset.labels == label) & allowed] for label, name in enumerate(dataset.classes)}
        old = {name: features[dataset.ids.searchsorted(ids[name])] for name in ids if name not in self._taught}
        tuner = FineTuner(backbone, ids, load, settings, self._engine.hardware, self._extraction.observer)
        repaired = tuner.fine_tune(old)
        remark = f"Found forgotten, and trained on again: {name_some(repaired, 20)}" if repaired else ""
        return self._candidate(backbone, dataset.with_tuned_on(tuned_on), remark)

    def _backbone(self) -> Pretrained:
        return Pretrained.load(self._extraction.folder.backbone(self.best.version))

    def _pixels(self, ids: Ids) -> Pixels:
        version = self.best.version
        return self._stored.pixels(ids, version.image_size, version.framing, self._engine.threads)

    def _candidate(self, backbone: Pretrained, dataset: DatasetVersion, remark: str = "") -> Candidate:
        """Its files go at the next commit, unless it is kept."""
        folder, version = self._extraction.folder, self.best.version
        name = add_backbone(folder.path, backbone.to_bytes(trained_on(folder.backbone(version))))
        version = version.model_copy(
            update={"backbone": name, "own_width": backbone.own_width if backbone.patches else None}
        )
        return Candidate(version, dataset, self._extraction.features(version, dataset.ids, self._stored), remark)
