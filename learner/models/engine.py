"""A project's backbones: the files, and the last one loaded. Importing this loads torch."""

import threading
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from safetensors import SafetensorError

from ...memory import InputError
from ...memory.files import damaged
from ..project.folder import REMEDY
from .extractor import Extractor
from .hardware import Hardware, borrowed_settings
from .pretrained import Pretrained

_loading = threading.Lock()


def load(file: Path) -> Pretrained:
    try:
        return Pretrained.load(file)
    except FileNotFoundError:
        raise InputError(f"{file} is missing: {REMEDY}") from None
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(file, f"{REMEDY} ({error})") from error


class Engine:
    """Where a recogniser computes. `exact` is for float32 throughout, on fully decoded images."""

    def __init__(self, device: str, threads: int | None, exact: bool) -> None:
        self.threads, self.exact, found = threads or torch.get_num_threads(), exact, Hardware.find(device)
        self.hardware = Hardware(found.device, torch.float32) if exact else found
        self._own_threads = threads
        self._extractors: dict[Path, Extractor] = {}

    def computing(self) -> AbstractContextManager[None]:
        """torch's settings for a call. The process may be someone's server, so they are put back afterwards."""
        return borrowed_settings(self._own_threads, without_tf32=self.exact and self.hardware.device.type == "cuda")

    def extractor(self, file: Path) -> Extractor:
        """Two are kept: one to predict with, while a teach fills in the features of its successor."""
        with _loading:
            extractor = self._extractors.pop(file, None) or Extractor(load(file), self.hardware)
            self._extractors = dict([*self._extractors.items()][-1:]) | {file: extractor}
            return extractor
