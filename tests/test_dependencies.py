"""Private functions of Ray and torch are gathered in a few files, behind an upper bound on the version."""

import re
import tomllib
from importlib.metadata import version

import pytest
from helpers import ROOT
from packaging.requirements import Requirement

SOURCE = [
    file for package in ("cli", "cluster", "evaluation", "learner", "memory") for file in (ROOT / package).rglob("*.py")
]


@pytest.mark.parametrize(
    ("package", "files"), [("ray", {"ray_internals.py"}), ("torch", {"torch_internals.py", "onednn.py"})]
)
def test_private_functions_are_gathered_and_the_version_is_bounded(package, files):
    private = re.compile(rf"\b{package}(\.\w+)*(\.| import )_[a-z]")
    assert {each.name for each in SOURCE if private.search(each.read_text())} == files
    dependencies = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (bounds,) = (each.specifier for each in dependencies if each.name == package)
    assert (version(package) in bounds, "<" in {bound.operator for bound in bounds}) == (True, True)


def test_the_product_does_not_mock():
    assert [each.name for each in SOURCE if "unittest" in each.read_text()] == []
