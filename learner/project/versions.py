"""The backbone and the preparation that a teach will use: the project's own, timm's, or a run's."""

from datetime import datetime
from pathlib import Path

from ...memory import InputError
from ...memory.decoding import USUAL_TONES, Framing
from ..catalogue import PRETRAINED_SIZE
from ..inference.backbone_file import describe
from ..inference.saved_model import BACKBONES, MODEL_FILE, SavedModel, add_backbone, backbone_file, read_model_file
from ..runs.saving import model_folder
from ..settings import Settings
from .folder import ProjectFolder, Version


def next_version(folder: ProjectFolder, last: Version | None, settings: Settings) -> Version:
    """The version after a teach, before its images are known. A backbone that is asked for is added to the folder."""
    framing: Framing = settings.framing or (last.framing if last else "whole")
    same_backbone = last and last.model_copy(update={"change": "teach", "date": now(), "framing": framing})
    if same_backbone and not settings.backbone:
        if settings.image_size not in (None, size := same_backbone.image_size):
            raise InputError(f"the project's images have {size} px: to change that, give --backbone too")
        return same_backbone

    source = str(settings.with_recipe().backbone)
    if model := _model_of_run(Path(source)):
        size, framing = model.description.preparation.size, settings.framing or model.description.preparation.framing
        if settings.image_size not in (None, size):
            raise InputError(f"the run's backbone was trained at {size} px: leave --image-size out")
        describe(model.backbone)  # explains damage
        content = model.backbone.read_bytes()
    else:
        from ..models.pretrained import Pretrained

        size = settings.image_size or (last.image_size if last else PRETRAINED_SIZE)
        content = Pretrained.named(source, size).to_bytes()
    name = add_backbone(folder.path, content)
    if same_backbone and name == same_backbone.original:  # given again, as on the first teach: fine-tuning is kept
        return same_backbone
    return Version(
        change="teach",
        date=now(),
        dataset="",
        backbone=name,
        original=name,
        source=describe(backbone_file(folder.path, name)).source,
        image_size=size,
        framing=framing,
        tones=USUAL_TONES,
        int8=True,
        operating_point=last.operating_point if last else None,
    )


def now() -> str:
    return f"{datetime.now():%Y-%m-%d %H:%M}"


def _model_of_run(path: Path) -> SavedModel | None:
    """None for a timm model's name or folder."""
    folder = model_folder(path) if path.is_dir() else path
    if not ((folder / MODEL_FILE).exists() and (folder / BACKBONES).is_dir()):
        return None
    model = read_model_file(folder).model
    if not model or model.description.checkpoint is None:
        raise InputError(f"{path} is a project: copy it and teach the copy, or give --backbone a run's folder")
    return model
