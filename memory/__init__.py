"""The long-term memory: images in LMDB shards, served to runs under access quotas."""

from .client import TaskMemory
from .errors import AccessDenied, InputError
from .ingest import IngestReport, ingest
from .ledger import Rules
from .records import Samples
from .service import Grant, Memory
from .sources import Source, open_source
from .store import ClassIndex, Store

__all__ = [
    "AccessDenied",
    "ClassIndex",
    "Grant",
    "IngestReport",
    "InputError",
    "Memory",
    "Rules",
    "Samples",
    "Source",
    "Store",
    "TaskMemory",
    "ingest",
    "open_source",
]
