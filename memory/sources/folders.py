"""Which folders of a data set are its splits, and which its classes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ..errors import InputError, name_some
from ..index import Split
from .items import Item, Source
from .lists import listed_images
from .names import GUESS_WORDS, ROLES, Role, is_container, is_occasion, mentioned_role, role_of, words
from .tree import File, Folder

Classes = dict[str, list[Item]]
LIST_SUFFIXES = (".csv", ".tsv")
AGREEING_SHARE = 0.8
MOST_STRAY_IMAGES = 2  # such as a preview, beside the class folders in a wrapper


def from_tree(root: Folder, where: str) -> Source:
    """The source that a folder or an archive holds. `where` names it in messages."""
    top = _unwrapped(root)
    layout, splits = _Layout(root, where), _split_folders(top, where)
    if not splits:
        classes = layout.classes(top, None) or layout.refuse_unlabelled(top)
    else:
        classes = layout.classes(splits["train"], "train") or layout.refuse_unlabelled(splits["train"])
        spellings = {name.casefold(): name for name in classes}
        candidates = (layout.classes(splits[role], "test") for role in ("test", "val") if role in splits)
        # A folder that has none of the training classes, such as test/unknown, has no labels.
        tests = next((found for found in candidates if spellings.keys() & map(str.casefold, found)), {})
        for name, items in tests.items():
            classes.setdefault(name if name in classes else spellings.get(name.casefold(), name), []).extend(items)
    if not any(item.split == "test" for items in classes.values() for item in items):
        classes = {name: [item._replace(split=None) for item in items] for name, items in classes.items()}
    notes = layout.notes + _left_out(root, classes, layout.lists_used)
    if splits or layout.lists_used:
        return Source(classes, notes)
    if wrapped := top is not root and not is_container(top.name):
        notes.insert(0, f"The classes are the folders in {top.path!r}.")
    return Source(classes, notes, top.name, wrapped)


def lists_of(folder: Folder, root: Folder) -> dict[str, Source]:
    """By path, the CSV lists in or above `folder` that label images in it."""
    role = next(filter(None, map(mentioned_role, reversed(folder.path.split("/")))), None)
    found = {}
    for holder in root.walk():
        is_inside = _holds(folder, holder.path)
        for file in holder.files if is_inside or _holds(holder, folder.path) else []:
            if file.suffix not in LIST_SUFFIXES or GUESS_WORDS.intersection(words(file.name)):
                continue
            # Splits may number their images alike. A list that is named for none is the training split's.
            applies = is_inside or not role or (mentioned_role(file.name) or "train") == role
            if applies and (source := listed_images(file, folder)):
                found[file.path] = source
    return found


class _Layout:
    def __init__(self, root: Folder, where: str) -> None:
        self._root, self._where = root, where
        self.notes: list[str] = []
        self.lists_used: set[str] = set()

    def classes(self, folder: Folder, split: Split | None) -> Classes:
        """The images of one split by class: from its folders, or else from a list. Empty if neither labels them."""
        holder = _unwrapped(folder)
        if all(is_container(inner.name) or inner.name == holder.name for inner in holder.image_folders):
            return self._listed(folder, split)
        if holder.is_flat() and (listed := self._listed(folder, split)):
            return listed
        self._require_classes(holder, split)
        classes: Classes = defaultdict(list)
        for inner in holder.image_folders:
            classes[inner.name] += class_items(inner, split)
        self._require_lists_agree(folder, classes)
        return {name: items for name, items in classes.items() if items}

    def _require_classes(self, holder: Folder, split: Split | None) -> None:
        """Refuse folders that would be read as classes, but look like something else."""
        folders = holder.image_folders
        shared = set.intersection(*(_class_names(folder) for folder in folders))
        for folder in folders:
            if not split and role_of(folder.name) not in (None, "train") and folder.name.casefold() != "valid":
                raise InputError(
                    f"{self._named(folder)} is named like a split, but stands among the classes: if it is one of them, "
                    f"rename it; if not, leave it out with --exclude {folder.name!r}"
                )
            holds_classes = len(_class_names(folder)) > 1 and (is_container(folder.name) or folder.name == holder.name)
            holds_classes |= any(role_of(each.name) and len(_class_names(each)) > 1 for each in folder.image_folders)
            if holds_classes or len(shared) > len(folders) > 1:
                raise InputError(
                    f"can't tell if {self._named(folder)} is a class or holds the classes: if it holds them, give that "
                    "folder itself, or leave it out with --exclude; if it is a class, put an image directly in it"
                )

    def _require_lists_agree(self, folder: Folder, classes: Classes) -> None:
        """Folders such as cam1 and cam2 are no classes if a list gives the images in each of them several labels."""
        home = {item.origin: name for name, items in classes.items() for item in items}
        try:
            lists = lists_of(folder, self._root)
        except InputError:  # the folders don't need it
            return
        for path, source in lists.items():
            pairs = Counter((home.get(item.origin), name) for name, items in source.classes.items() for item in items)
            commonest = {name: count for (name, _), count in reversed(pairs.most_common())}
            if 2 * pairs.total() > len(home) and sum(commonest.values()) < AGREEING_SHARE * pairs.total():
                raise InputError(
                    f"{self._where}/{path} gives other labels than the folders {name_some(classes)}: give that list, "
                    f"or for the folders add --exclude {path!r}"
                )

    def refuse_unlabelled(self, folder: Folder) -> Classes:
        raise InputError(
            f"{self._named(folder)} has no class folders with images, and no CSV list labels its images: put each "
            "class's images in a folder of its own, or give a list with the columns image and label"
        )

    def _listed(self, folder: Folder, split: Split | None) -> Classes:
        lists = lists_of(folder, self._root)
        by_role = {mentioned_role(path.rpartition("/")[2]): path for path in lists}
        chosen: dict[str, Split | None] = dict.fromkeys(lists, split)
        if not split and len(by_role) == len(lists) > 1 and "train" in by_role and None not in by_role:
            chosen = {by_role["train"]: "train", by_role.get("test") or by_role.get("val") or "": "test"}
        elif len(lists) > 1:
            raise InputError(
                f"{self._named(folder)} has no class folders, and several lists label its images: give one of "
                f"{name_some(f'{self._where}/{path}' for path in lists)}, or leave the others out with --exclude"
            )
        classes: Classes = defaultdict(list)
        for path in sorted(lists.keys() & chosen):
            self.lists_used.add(path)
            self.notes += [f"The labels of {folder.path or folder.name!r} are read from {path!r}.", *lists[path].notes]
            for name, items in lists[path].classes.items():
                is_test = chosen[path] == "test"
                classes[name] += [
                    item._replace(split="test" if is_test else item.split or chosen[path]) for item in items
                ]
        return classes

    def _named(self, folder: Folder) -> str:
        return f"{self._where}/{folder.path}".rstrip("/")


def _unwrapped(folder: Folder) -> Folder:
    """The folder that holds the classes or the splits, below any that only wrap it."""
    inner = folder
    while len(only := inner.image_folders) == 1 and not inner.is_flat():
        if role_of(only[0].name) == "train" and role_of(folder.name) != "train":
            break
        inner = only[0]
    names = [each.name for each in inner.image_folders]
    if any(map(role_of, names)) or _by_shared_name(inner.image_folders):
        return inner
    is_class = inner.is_flat() or sum(map(File.is_image, inner.files)) > MOST_STRAY_IMAGES
    if len(names) > 1 and not is_class and not all(map(is_occasion, names)):
        return inner
    # One class, perhaps with subfolders. Only folders that can't be that class are wrappers.
    while len(only := folder.image_folders) == 1 and is_container(only[0].name) and only[0].image_folders:
        folder = only[0]
    return folder


def _class_names(folder: Folder) -> set[str]:
    """The folders in it that could be classes. It has none if it has images of its own."""
    names = set() if folder.has_own_images else {inner.name for inner in folder.image_folders}
    return {name for name in names if not (is_container(name) or is_occasion(name) or role_of(name))}


def _split_folders(folder: Folder, where: str) -> dict[Role, Folder]:
    """The folder of each split, if `folder` has splits. A class may be called train."""
    by_role: dict[Role, list[Folder]] = defaultdict(list)
    for inner in folder.image_folders:
        if role := role_of(inner.name):
            by_role[role].append(inner)
    if "train" not in by_role:
        by_role = _by_shared_name(folder.image_folders)
    if len(by_role) < 2 and len(folder.image_folders) > 1:
        for inner in folder.image_folders:
            if mentioned_role(inner.name) == "train" and not inner.has_own_images:
                raise InputError(
                    f"can't tell if {where}/{inner.path} is a class or the training split: for the split, give that "
                    "folder itself; for a class, put an image directly in it"
                )
        return {}
    for role, found in by_role.items():
        found[:] = [each for each in found if each.name.casefold() in ROLES[role]][-1:] or found
    if repeated := [found for role, found in by_role.items() if len(found) > 1 and role != "unlabelled"]:
        raise InputError(
            f"{where} has several folders for one split, {name_some(each.path for each in repeated[0])}: leave out "
            "all but one with --exclude"
        )
    return {role: found[0] for role, found in by_role.items()}


def _by_shared_name(folders: Iterable[Folder]) -> dict[Role, list[Folder]]:
    """Splits such as cars_train and cars_test, which differ only in the split's word."""
    families: dict[tuple[str, ...], dict[Role, list[Folder]]] = defaultdict(lambda: defaultdict(list))
    for folder in folders:
        if role := mentioned_role(folder.name):
            families[tuple(word for word in words(folder.name) if not role_of(word))][role].append(folder)
    return next((family for family in families.values() if "train" in family and len(family) > 1), {})


def class_items(folder: Folder, split: Split | None) -> list[Item]:
    """A class's files. Without a split above it, it may have its own, as in cat/train and cat/test."""
    roles = {inner: role for inner in folder.image_folders if (role := role_of(inner.name))}
    if split or not set(roles.values()) - {"train"}:
        return [file.item(split) for file in folder.all_files()]
    tested = "test" if "test" in roles.values() else "val"
    training = replace(folder, folders=[inner for inner in folder.folders if roles.get(inner, "train") == "train"])
    tests = (file for inner, role in roles.items() if role == tested for file in inner.all_files())
    return [*(file.item("train") for file in training.all_files()), *(file.item("test") for file in tests)]


def _left_out(root: Folder, classes: Classes, lists_used: set[str]) -> list[str]:
    """Names the outermost folders, and the files, of which nothing is used."""
    used = {item.origin for items in classes.values() for item in items} | lists_used

    def unused(folder: Folder) -> tuple[bool, list[str]]:
        names = [file.path for file in folder.files if file.path not in used]
        any_used = len(names) < len(folder.files)
        folders = []
        for inner in folder.folders:
            inner_used, inner_names = unused(inner)
            any_used |= inner_used
            folders += inner_names
        if any_used:
            return True, folders + names
        while len(only := folder.image_folders) == 1 and not folder.files:
            folder = only[0]
        return False, [folder.path]

    names = unused(root)[1]
    return [f"Left out, as unlabelled, empty or not in a split that is used: {name_some(names, 10)}"] if names else []


def _holds(outer: Folder, path: str) -> bool:
    return not outer.path or f"{path}/".startswith(f"{outer.path}/")
