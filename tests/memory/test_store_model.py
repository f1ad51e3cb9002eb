"""Any sequence of ingests, forgets and draws leaves the store equal to a dictionary."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from PIL import Image

from amu.memory import Memory, Rules, Run, Store, forget, from_dataset, ingest, verify

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 4, 4, 3), np.uint8)
NUMBER_OF = {image.tobytes(): number for number, image in enumerate(IMAGES)}


def numbers(samples):
    return Counter(NUMBER_OF[image.tobytes()] for image in samples.pixels(4))


class StoreAgainstDictionary(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.store = self.folder / "store"
        self.copies = {}  # by class and image
        self.split = {}  # as first seen
        self.read = Counter()

    def teardown(self):
        shutil.rmtree(self.folder)

    @rule(listed=st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 11)), min_size=1, max_size=15))
    def add(self, listed):
        before = sum(self.copies.values())
        with patch.dict(ingest.__globals__, IMAGES_PER_COMMIT=3):
            report = ingest(self.store, from_dataset([(IMAGES[number], name) for name, number in listed]))
        self.copies = dict(Counter(self.copies) | Counter(listed))
        assert report.added == sum(self.copies.values()) - before

    @precondition(lambda self: self.copies)
    @rule(data=st.data(), whole_class=st.booleans())
    def remove(self, data, whole_class):
        name, number = data.draw(st.sampled_from(sorted(self.copies)))
        Image.fromarray(IMAGES[number]).save(self.folder / "image.png")
        lost = forget(self.store, [name]) if whole_class else forget(self.store, images=[self.folder / "image.png"])
        gone = [key for key in self.copies if (key[0] == name if whole_class else key[1] == number)]
        assert sum(lost.values()) == sum(self.copies.pop(key) for key in gone)
        self.split = {key: split for key, split in self.split.items() if key not in gone}

    @precondition(lambda self: "train" in self.split.values())
    @rule(data=st.data(), count=st.integers(1, 8))
    def draw(self, data, count):
        name = data.draw(st.sampled_from(sorted(name for (name, _), split in self.split.items() if split == "train")))
        training = Counter(
            {key[1]: n for key, n in self.copies.items() if (key[0], self.split[key]) == (name, "train")}
        )
        with Memory(self.store) as memory:
            task, _ = next(iter(Run(memory, Rules([[name]]))))
            drawn = numbers(task.draw({name: count}).images)
            assert drawn <= training and drawn.total() == min(count, training.total())
            self.read[name] += drawn.total()
            assert memory.stats()["classes"][name]["samples_read"] == self.read[name]

    @precondition(lambda self: self.store.exists())
    @invariant()
    def holds_what_the_dictionary_holds(self):
        found = {}
        with Store(self.store) as store:
            for name, index in store.classes().items():
                for split in "train", "test":
                    for number, copies in numbers(store.fetch(split, {name: index.ids(split)})).items():
                        assert self.split.setdefault((name, number), split) == split
                        found[name, number] = copies
        assert found == self.copies
        assert verify(self.store).faults == []
        files = b"".join(path.read_bytes() for path in self.store.rglob("*.mdb"))
        assert {number for pixels, number in NUMBER_OF.items() if pixels in files} == {number for _, number in found}


TestStore = StoreAgainstDictionary.TestCase
TestStore.settings = settings(max_examples=15, stateful_step_count=12)
