"""`amu serve`."""

import os
import secrets
import socket
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from ..memory import InputError
from .failure import printable, warn
from .options import Device, Float32

SHORTEST_TOKEN = 16
MOST_CONNECTIONS = 512


def serve(
    model: Path,
    /,
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8000,
    host: str = "127.0.0.1",
    unlabelled: Path | None = None,
    review: bool = True,
    float32: Float32 = False,
    device: Device = "auto",
    threads: int | None = None,
) -> None:
    """
    Parameters
    ----------
    model
        A folder made by `amu teach`, `amu project pack` or `amu run`.
    port
        0 takes any free one.
    host
        The address to listen on. Any but loopback needs a token in the variable AMU_TOKEN.
    unlabelled
        A folder of images to label on the review page.
    review
        Offer a project's review page.
    threads
        How many images are computed at once. Default: one for each core.
    """
    import uvicorn

    from ..learner.runs.folder import RunFolder
    from ..learner.serving import create_app
    from ..learner.serving.guard import is_loopback

    token = os.environ.get("AMU_TOKEN", "").strip() or None
    if (token or not is_loopback(host)) and not (token and token.isascii() and len(token) >= SHORTEST_TOKEN):
        raise InputError(
            f"serving on {host} takes a token of {SHORTEST_TOKEN} or more ASCII characters: "
            "export AMU_TOKEN=$(openssl rand -hex 32)"
        )
    key = secrets.token_urlsafe(24) if review and not RunFolder(model).manifest.exists() else None
    if unlabelled and not key:
        raise InputError("--unlabelled is for the review page, which needs a project and can't go with --no-review")
    with _listen(host, port) as listener:
        app = create_app(
            model,
            token=token,
            review_key=key,
            unlabelled=unlabelled,
            device=device,
            threads=threads,
            float32=float32,
            tell=warn,
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(printable(f"Serving {model} on {address}. Stop it with Ctrl-C."))
        if key:
            print(f"Review its labels at {address}/review#{key}")
        header = '-H "Authorization: Bearer $AMU_TOKEN" ' if token else ""
        print(f"Try: curl {header}--data-binary @photo.jpg {address}/predict", flush=True)
        config = uvicorn.Config(
            app, log_level="warning", limit_concurrency=MOST_CONNECTIONS, timeout_graceful_shutdown=10
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"can't listen on port {port} of {host}: {str(error.strerror).partition(' (')[0]}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an acknowledgement
    return listener
