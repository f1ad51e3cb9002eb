"""The service's routes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from ...memory import InputError
from ...memory.sources import Item
from ..host import allowed_cores
from ..inference.predictor import Prediction
from ..project.recognizer import NoClasses, Recognizer
from . import guard
from .live_model import LiveModel
from .monitoring import Monitor
from .review import review_routes

LARGEST_BODY, MOST_FILES = 100_000_000, 100
LARGEST_IN_MEMORY = 1 << 20  # larger bodies wait on disk


def create_app(
    model: Path | str,
    *,
    token: str | None = None,
    review_key: str | None = None,
    unlabelled: Path | None = None,
    device: str = "auto",
    threads: int | None = None,
    float32: bool = False,
    tell: Callable[[str], None] = print,
) -> FastAPI:
    """The service for a project, packed or not, or for a run's folder.

    With a `token`, requests must bring it. Without one, they must call the service by a loopback name. With a
    `review_key`, whoever has that can review the project's labels and the images in `unlabelled`. `tell` hears of each
    new model.
    """
    path, threads = Path(model).absolute(), threads or allowed_cores()
    live = LiveModel(path, partial(Recognizer, path, device=device, threads=threads, float32=float32), tell)
    monitor, workers = Monitor(live), ThreadPoolExecutor(threads)

    async def admit(request: Request) -> None:
        guard.refuse_other_sites(request)
        if not token:
            guard.require_local_name(request)

    async def require_token(request: Request) -> None:
        if token:
            guard.require_secret(request, token, "send the header 'Authorization: Bearer TOKEN'")

    # FastAPI's own documentation pages would load scripts from other hosts.
    app = FastAPI(openapi_url=None, dependencies=[Depends(admit)], max_body_size=LARGEST_BODY)
    app.add_exception_handler(InputError, lambda _, error: JSONResponse({"detail": str(error)}, 400))
    app.add_exception_handler(NoClasses, lambda _, error: JSONResponse({"detail": str(error)}, 503))
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))

    def predicted(items: list[Item], top: int) -> list[Prediction]:
        predictor = live.current()
        return [predictor.look_at_one(item, top).prediction for item in items]

    @app.post("/predict", dependencies=[Depends(require_token)])
    async def predict(request: Request, top: Annotated[int, Query(ge=1)] = 3) -> Response:
        with monitor.seconds.time():
            async with _images_of(request) as items:
                predictions = await asyncio.wrap_future(workers.submit(predicted, items, top))
        for prediction in predictions:
            monitor.count(prediction)
        status = 400 if all(prediction.error for prediction in predictions) else 200
        return JSONResponse([asdict(prediction) for prediction in predictions], status)

    @app.get("/health")
    def health() -> dict[str, Any]:
        version = live.current().model.version
        return {"status": "ok", "model": version, "stale": bool(live.problem)}

    @app.get("/metrics", dependencies=[Depends(require_token)])
    def metrics() -> Response:
        return Response(monitor.text(), media_type=CONTENT_TYPE_LATEST)

    if review_key:
        app.include_router(review_routes(path, live, review_key, unlabelled, tell))
    return app


@asynccontextmanager
async def _images_of(request: Request) -> AsyncIterator[list[Item]]:
    """The files of a multipart request, or else its body."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        async with request.form(max_files=MOST_FILES, max_fields=MOST_FILES) as form:
            if not (files := [each for _, each in form.multi_items() if isinstance(each, UploadFile)]):
                raise HTTPException(400, "the form has no file: attach one, as in curl -F image=@photo.jpg")
            yield [Item(each.filename or "image", None, partial(_content, each.file)) for each in files]
        return
    with SpooledTemporaryFile(LARGEST_IN_MEMORY) as body:
        async for chunk in request.stream():
            body.write(chunk)
        if not body.tell():
            raise HTTPException(400, "the request has no image: send one, as in curl --data-binary @photo.jpg")
        yield [Item("image", None, partial(_content, body))]


def _content(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
