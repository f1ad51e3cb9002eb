"""Join a Ray that is already running: a cluster, or the private one of a store's server."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import urlsplit

from ..memory import InputError
from ..memory.files import lock, read_json, write_json
from .private_ray import Access, on_loopback
from .signals import signals_deferred

ACCESS_FILE = ".server.json"
SERVER_LOCK = ".server.lock"
ANSWER_SECONDS = 5


@contextmanager
def publish(store: Path, access: Access) -> Iterator[None]:
    """Let this user's other jobs join. The file has the token, so no one else may read it."""
    write_json(store / ACCESS_FILE, {"format": 1, **access._asdict()}, mode=0o600)
    try:
        yield
    finally:
        (store / ACCESS_FILE).unlink(missing_ok=True)


@contextmanager
def joined(store: Path, address: str | None) -> Iterator[None]:
    """Without an address, the Ray of the store's private server. A process that has joined one stays in it."""
    import ray

    if ray.is_initialized():
        yield
        return
    private = _published(store)
    if private and (address or "auto").replace("localhost", "127.0.0.1") in ("auto", private.address):
        address, surroundings = private.address, on_loopback(private.token)
    elif address:
        surroundings = nullcontext()  # type: ignore[assignment]
    else:
        raise InputError(f"no server on this machine has {store}: start one, or give a cluster's --address")
    if address != "auto":
        _require_answer(address)
    with surroundings:
        try:
            with signals_deferred():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"can't join Ray at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


def _published(store: Path) -> Access | None:
    if not (store / ACCESS_FILE).exists():
        return None
    with suppress(InputError), lock(store / SERVER_LOCK, shared=True, if_taken="the server is alive"):
        return None  # the file is a killed server's
    fields = read_json(store / ACCESS_FILE, 1, "delete it")
    return Access(fields["address"], fields["token"])


def _require_answer(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit("//" + address)
        if "/" in address or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), ANSWER_SECONDS).close()
    except ValueError:
        raise InputError(f"--address can't be {address!r}: give the head's HOST:PORT, or 'auto'") from None
    except OSError as error:
        raise InputError(f"no Ray answers at {address} ({error.strerror or error}): is it running?") from error
