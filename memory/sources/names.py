"""What the name of a folder or a file says about its part in a data set."""

import re
from functools import lru_cache
from typing import Literal

Role = Literal["train", "test", "val", "unlabelled"]
ROLES: dict[Role, set[str]] = {
    "train": {"train", "training"},
    "test": {"test", "testing"},
    "val": {"val", "valid", "validation", "eval"},
    "unlabelled": {"unlabelled", "unlabeled", "pred", "predict"},
}
# These say nothing of what a folder's images show.
FILLERS = {"image", "images", "img", "imgs", "photos", "jpg", "jpeg", "png", "jpegimages", "data", "dataset", "set"}
FILLERS |= {"part", "seg", "new", "labels"}
GUESS_WORDS = {"submission", "sample", "pred", "preds", "prediction", "predictions", "predicted"}
MASK_WORDS = {
    "mask",
    "masks",
    "gt",
    "groundtruth",
    "ground",
    "truth",
    "seg",
    "segmentation",
    "segmentations",
    "trimaps",
}
MASK_WORDS |= {"label", "labels", "annotation", "annotations"}
OCCASION = re.compile(r"(19|20)\d\d([\W_]?\d\d){0,2}|(day|week|batch|session|shoot|visit|trip)[\W_]*\d+|\d{3}[a-z_]{5}")


def words(name: str) -> list[str]:
    """In lower case. TrainImages and trainset are two words each."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=train)(?=set|data)|(?<=test)(?=set|data)", " ", name)
    return re.findall(r"[^\W\d_]+", parted.casefold())


@lru_cache(1024)
def role_of(name: str) -> Role | None:
    """The split that a name stands for, as `train`, `Test Set` and `val2017` do, and `toy train` does not."""
    telling = [word for word in words(name) if word not in FILLERS]
    return next((role for role, names in ROLES.items() if len(telling) == 1 and telling[0] in names), None)


def mentioned_role(name: str) -> Role | None:
    """The split that any word of a name stands for, as in `cars_train`."""
    return next((role for role, names in ROLES.items() if names.intersection(words(name))), None)


def is_container(name: str) -> bool:
    """Whether a folder's name, such as `images` or `images_part_2`, can't be a class."""
    found = set(words(name))
    return bool(found - {"part", "set", "new", "seg"}) and found <= FILLERS


def is_for_masks(name: str) -> bool:
    """As `masks` and `ground_truth` are, and `shipping_label` is not."""
    found = set(words(name))
    return bool(found & MASK_WORDS) and found <= MASK_WORDS | FILLERS | {"class", "object"}


def is_occasion(name: str) -> bool:
    """Whether a folder is named for when its photos were taken, as `2023`, `2024-05`, `day 1` and `100CANON` are."""
    return bool(OCCASION.fullmatch(name.casefold()))
