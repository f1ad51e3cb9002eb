"""The long-term memory: images in LMDB shards, served to runs under access quotas."""

from .client import Run, TaskMemory
from .errors import AccessDenied, InputError
from .forget import forget
from .index import ClassIndex
from .ingest import IngestReport, ingest
from .ledger import Rules
from .samples import Grant, Samples
from .service import Memory
from .sources import Source, from_dataset, open_source
from .store import Store
from .verify import Verdict, verify

__all__ = [
    "AccessDenied",
    "ClassIndex",
    "Grant",
    "IngestReport",
    "InputError",
    "Memory",
    "Rules",
    "Run",
    "Samples",
    "Source",
    "Store",
    "TaskMemory",
    "Verdict",
    "forget",
    "from_dataset",
    "ingest",
    "open_source",
    "verify",
]
