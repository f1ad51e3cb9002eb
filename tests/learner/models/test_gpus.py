"""Which GPUs are used, in which format, and what is said of the others."""

import warnings

import pytest
import torch

from amu.cluster.resources import this_machine
from amu.learner.models import gpus
from amu.learner.models.hardware import Hardware
from amu.memory import InputError

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def with_gpu(name, capability, built_for=CUDA_13, available=lambda: True):
        answers = {"device_count": 2, "get_device_name": name, "get_device_capability": capability}
        answers |= {"get_arch_list": built_for, "is_bf16_supported": capability >= (8, 0)}
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer, **__: answer)
        monkeypatch.setattr(torch.cuda, "is_available", available)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(gpus, "NVIDIA_DEVICE", tmp_path)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        gpus.why_unusable.cache_clear()

    yield with_gpu
    gpus.why_unusable.cache_clear()


@pytest.mark.parametrize(
    ("name", "capability", "built_for", "precision"),
    [
        ("RTX 4090", (8, 9), CUDA_13, "bfloat16"),
        ("future GPU", (13, 0), CUDA_13, "bfloat16"),
        ("Tesla T4", (7, 5), CUDA_13, "float16"),
        ("GTX 1660", (7, 5), CUDA_13, "float32"),
        ("Tesla V100", (7, 0), ["sm_60", "sm_70"], "float16"),
        ("GTX 1080", (6, 1), ["sm_60", "sm_70"], "float32"),
    ],
)
def test_a_gpu_gets_its_fastest_format(machine, name, capability, built_for, precision):
    machine(name, capability, built_for)
    assert Hardware.find("auto").announcement() == f"Computing on the {name} in {precision}."
    assert (this_machine("auto")["GPU"], this_machine("cpu")["GPU"]) == (2, 0)


def old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old. Please update", stacklevel=1)
    return False


@pytest.mark.parametrize(
    ("available", "reason"), [(lambda: True, "no code for the Tesla V100"), (old_driver, "driver .* is too old")]
)
def test_an_unusable_gpu_is_explained_and_not_scheduled(machine, available, reason):
    machine("Tesla V100", (7, 0), available=available)
    found = Hardware.find("auto")
    assert (found.device.type, "The GPU is not used" in found.announcement()) == ("cpu", True)
    assert (this_machine("auto")["GPU"], Hardware.find("cpu").warning) == (0, "")
    with pytest.raises(InputError, match=reason):
        Hardware.find("cuda")


def test_gpus_that_the_user_has_hidden_get_no_warning(machine, monkeypatch):
    machine("Tesla T4", (7, 5), available=lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (Hardware.find("auto").warning, this_machine("auto")["GPU"]) == ("", 0)
