"""The kinds of array that the Python package is tested with."""

import importlib
import os
from typing import NamedTuple

import numpy as np
import pytest

CPU_KINDS = ["numpy", "torch", "dlpack", "old_dlpack", "jax"]
GPU_KINDS = ["torch_cuda", "cupy", "dlpack_cuda", "jax_cuda"]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Wrapped:
    """A producer that kernstamp cannot know: it has DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldWrapped(Wrapped):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Kind(NamedTuple):
    name: str
    make: object  # from NumPy
    fetch: object  # to NumPy
    result_type: type


def need_gpu():
    """torch, on a machine where both it and kernstamp have a GPU."""
    from kernstamp import _machine

    cuda = _machine.info()["cuda"]
    if not cuda["gpus"]:
        required = os.environ.get("KERNSTAMP_REQUIRE_GPU") == "1"
        (pytest.fail if required else pytest.skip)(cuda["limit"])
    return pytest.importorskip("torch")


def kind_named(name):
    if name in GPU_KINDS:
        need_gpu()
    if name == "numpy":
        return Kind(name, np.array, np.asarray, np.ndarray)
    if name in ("dlpack", "old_dlpack"):
        wrap = Wrapped if name == "dlpack" else OldWrapped
        return Kind(name, lambda a: wrap(np.array(a)), np.from_dlpack, np.ndarray)
    if name == "cupy":
        cupy = pytest.importorskip("cupy")
        return Kind(name, cupy.array, cupy.asnumpy, cupy.ndarray)
    if name.startswith("jax"):
        jax = pytest.importorskip("jax")
        device = jax.devices("cpu" if name == "jax" else "gpu")[0]
        return Kind(name, lambda a: jax.device_put(a, device), np.asarray, jax.Array)
    pytest.importorskip("torch")
    torch = importlib.import_module("torch")

    def make(array):
        return torch.tensor(array, device="cpu" if name == "torch" else "cuda")

    def fetch(tensor):
        return torch.from_dlpack(tensor).cpu().numpy()

    if name == "dlpack_cuda":
        return Kind(name, lambda a: Wrapped(make(a)), fetch, object)
    return Kind(name, make, fetch, torch.Tensor)


def for_kinds(*names):
    """Runs a test with each as its `kind`."""
    return pytest.mark.parametrize("kind", names, indirect=True)
