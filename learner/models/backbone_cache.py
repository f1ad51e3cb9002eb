"""Pretrained backbones as files in the user's cache, for models that only name theirs."""

from pathlib import Path

from platformdirs import user_cache_path

from ...memory.files import lock, write_atomically
from ..inference.backbone_file import weights_digest
from ..inference.saved_model import backbone_file, content_hash


def cached_backbone(name: str, image_size: int) -> Path:
    """The file of a timm model, by name or folder. Only the first call loads timm."""
    config = Path(name, "config.json")
    source = config.read_bytes() + weights_digest(name).encode() if config.is_file() else name.encode()
    file = backbone_file(user_cache_path("amu"), content_hash(source + f" at {image_size}".encode()))
    if not file.exists():
        from .pretrained import Pretrained

        content = Pretrained.named(name, image_size).to_bytes()
        file.parent.mkdir(parents=True, exist_ok=True)
        with lock(file.with_name(".lock")):
            write_atomically(file, content)
    return file
