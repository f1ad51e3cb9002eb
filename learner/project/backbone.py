"""A project's backbones: the files, and the last one loaded. Importing this loads torch."""

import threading
from pathlib import Path

import torch
from safetensors import SafetensorError

from ...memory import InputError
from ...memory.files import damaged
from ..extractor import Extractor
from ..hardware import Hardware
from ..pretrained import Pretrained
from .folder import REMEDY

_loading = threading.Lock()


def load(file: Path) -> Pretrained:
    try:
        return Pretrained.load(file)
    except FileNotFoundError:
        raise InputError(f"{file} is missing: {REMEDY}") from None
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(file, f"{REMEDY} ({error})") from error


class Engine:
    """Where a recogniser computes."""

    def __init__(self, device: str, threads: int | None, float32: bool) -> None:
        self.threads = threads or torch.get_num_threads()
        found = Hardware.claim(device, self.threads)
        if float32:
            torch.backends.cudnn.allow_tf32 = False
        self.hardware = Hardware(found.device, torch.float32) if float32 else found
        self._extractors: dict[Path, Extractor] = {}

    def extractor(self, file: Path) -> Extractor:
        """Two are kept: one to predict with, while a teach fills in the features of its successor."""
        with _loading:
            extractor = self._extractors.pop(file, None) or Extractor(load(file), self.hardware)
            self._extractors = dict([*self._extractors.items()][-1:]) | {file: extractor}
            return extractor
