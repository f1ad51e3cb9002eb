"""The routes of the review page. It shows suspected labels and unlabelled images, and teaches what the user decides."""

import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Body, Depends, Request
from fastapi.responses import FileResponse
from PIL import Image
from pydantic import BaseModel

from ...evaluation.class_metrics import Metrics
from ...evaluation.pictures import data_url
from ...memory import InputError, Store
from ...memory.decoding import upright
from ...memory.sources import Item
from ..project.folder import ProjectFolder
from ..project.reporting import MISLABELLED_SCORE
from ..project.stored_images import StoredImages
from ..project.unlabelled import Unlabelled
from . import guard
from .live_model import LiveModel

PAGE = Path(__file__).with_name("review.html")
POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:"
HEADERS = {"Content-Security-Policy": POLICY + "; frame-ancestors 'none'"}
OF_EACH_KIND = 50  # the order goes stale as labels come in
LARGEST_BODY = 1_000_000  # it is read before the key is checked


class Card(BaseModel):
    """One image of the page: a taught one by its `id`, or an unlabelled one by its `file`."""

    id: str | None = None
    file: str | None = None
    label: str = ""


class Review:
    def __init__(self, path: Path, live: LiveModel, unlabelled: Path | None, tell: Callable[[str], None]) -> None:
        self._folder, self._live, self._tell = ProjectFolder(path), live, tell
        self._unlabelled = Unlabelled(unlabelled.absolute()) if unlabelled else None
        self._looking = threading.Lock()
        self._look_again()

    def cards(self) -> dict[str, Any]:
        """What the page lists: the suspected labels, clearest first, and then the unlabelled images."""
        project = self._folder.read()
        if not (project.model and project.out_of_fold):
            raise InputError("the project knows no class: teach it some with 'amu teach'")
        dataset, (predicted, scores, _) = self._folder.dataset(project.manifest.versions), project.out_of_fold
        cards: list[dict[str, Any]] = []
        with Store(self._folder.store) as store:
            stored = StoredImages(store)
            suspects = np.flatnonzero((scores > MISLABELLED_SCORE) & stored.holds(dataset.ids))
            for row in suspects[np.argsort(-scores[suspects], kind="stable")][:OF_EACH_KIND]:
                image, choices = (
                    int(dataset.ids[row]),
                    [dataset.classes[each[row]] for each in (dataset.labels, predicted)],
                )
                cards.append({"id": str(image), "name": stored.name(image), "choices": choices})
        waiting = 0
        if unlabelled := self._unlabelled:
            waiting = unlabelled.count_unseen(project.model)
            for each in unlabelled.suggestions(project.model, dataset.entries, OF_EACH_KIND):
                name = unlabelled.name(each.item)
                cards.append(
                    {"file": name, "name": name, "choices": [*each.top], "top": each.top, "unfamiliar": each.unfamiliar}
                )
            if waiting:
                self._look_again()
        model = project.model.version
        return {
            "project": self._folder.path.name,
            "model": model,
            "classes": dataset.classes,
            "cards": cards,
            "waiting": waiting,
        }

    def picture(self, card: Card) -> str:
        return data_url(self._image(card))

    def why(self, card: Card) -> dict[str, Any]:
        image = self._image(card) if card.id else self._path(card)
        return self._live.recognizer.explain(image, _id_of(card) if card.id else None)[0].as_json(pictures=True)

    def teach(self, cards: list[Card]) -> list[str]:
        """Only what the user has decided reaches the project."""
        new = defaultdict(list)
        for card in cards:
            if not card.id:
                new[card.label].append(self._path(card))
        labels: dict[Path | str, str] = {str(_id_of(card)): card.label for card in cards if card.id}
        return _in_words(self._live.recognizer.relabel(labels, new))

    def undo(self, model: str) -> list[str]:
        """`model` is the version that the page shows."""
        recognizer = self._live.recognizer
        if recognizer.saved_model().version != model or recognizer.history()[-1].change != "review":
            raise InputError("the project's last change was not made by this review: use 'amu project undo'")
        return _in_words(recognizer.undo())

    def _image(self, card: Card) -> Image.Image:
        if card.id:
            with Store(self._folder.store) as store:
                return StoredImages(store).image(_id_of(card))
        tones = self._live.current().model.description.preparation.tones
        if isinstance(image := Item("", None, self._path(card)).opened(lambda each: upright(each, tones)), str):
            raise InputError(f"can't read {card.file}: {image}")
        return image

    def _path(self, card: Card) -> str:
        if not (self._unlabelled and card.file):
            raise InputError("name a taught image's id, or a file of the unlabelled folder")
        return self._unlabelled.item(card.file).path

    def _look_again(self) -> None:
        """For new files, in the background."""

        def look(unlabelled: Unlabelled) -> None:
            try:
                unlabelled.look(self._live.current())
            except (InputError, OSError) as error:
                self._tell(f"Can't look at the unlabelled images: {error}")
            finally:
                self._looking.release()

        if self._unlabelled and self._looking.acquire(blocking=False):
            threading.Thread(target=look, args=[self._unlabelled], daemon=True).start()


def review_routes(
    path: Path, live: LiveModel, key: str, unlabelled: Path | None, tell: Callable[[str], None]
) -> APIRouter:
    """The page and its script hold no data. All else needs the `key`."""
    review, routes = Review(path, live, unlabelled, tell), APIRouter(prefix="/review", max_body_size=LARGEST_BODY)

    def require_key(request: Request) -> None:
        guard.require_secret(request, key, "open the review link that 'amu serve' printed when it started")

    @routes.get("")
    def page() -> FileResponse:
        return FileResponse(PAGE, headers=HEADERS)

    @routes.get("/script.js")
    def script() -> FileResponse:
        return FileResponse(PAGE.with_suffix(".js"))

    def undo(model: Annotated[str, Body()]) -> list[str]:
        return review.undo(model)

    for action in review.cards, review.picture, review.why, review.teach, undo:
        routes.add_api_route(f"/{action.__name__}", action, methods=["POST"], dependencies=[Depends(require_key)])
    return routes


def _id_of(card: Card) -> int:
    if not (card.id and card.id.isascii() and card.id.isdigit() and len(card.id) < 20):
        raise InputError("an image's id is a number")
    return int(card.id)


def _in_words(metrics: Metrics) -> list[str]:
    accuracy = [f"Expected accuracy on new images: {metrics.accuracy:.1f}%."] if metrics.accuracy is not None else []
    return metrics.notes + accuracy
