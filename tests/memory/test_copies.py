import numpy as np
import pytest

from amu.memory import Samples, Store
from amu.memory.copies import Copy, parcel_of


def content(samples):
    return samples.ids.tolist(), samples.bounds.tolist(), samples.packed.tobytes()


def test_a_copy_gives_what_the_store_does_or_nothing_and_has_no_file(store, tmp_path):
    (folder := tmp_path / "host").mkdir()
    copy, random = Copy(folder), np.random.default_rng(0)
    with Store(store) as opened:
        ids = {name: random.permutation(opened.classes()[name].train) for name in "ba"}
        for part in slice(0, 7), slice(7, None):
            assert copy.fetch("train", ids) is None
            for name in ids:
                assert set(copy.lacking(name, "train", ids[name])) == set(ids[name][part.start :])
                copy.add(name, "train", parcel_of(opened, name, "train", ids[name][part]))
        expected = opened.fetch("train", ids)
    assert content(copy.fetch("train", ids)) == content(expected)
    assert content(Samples.joined(list(expected.divide({"x": 3, "y": 0, "z": 37}).values()))) == content(expected)
    assert (copy.fetch("test", ids), list(folder.iterdir())) == (None, [])


def test_a_parcel_that_was_damaged_on_its_way_is_refused(store):
    with Store(store) as opened:
        ids = opened.classes()["a"].train
        parcel, copy = parcel_of(opened, "a", "train", ids), Copy()
    with pytest.raises(OSError, match="damaged"):
        copy.add("a", "train", parcel._replace(checksum=parcel.checksum + 1))
    assert len(copy.lacking("a", "train", ids)) == 20
