"""The stand-in offers nothing that the installed CuPy lacks, and refuses what it would refuse."""

import inspect
import pkgutil
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.emulator import array, launch, standin
from tests.emulator.fixtures import require_tool

# Classes that the API hands out without naming them.
RETURNED = {
    "cupy.RawKernel": launch.RawKernel,
    "cupy.cuda.MemoryPool": standin.MemoryPool,
    "cupy.cuda.Stream": standin.Stream,
}
# These do not import without cuBLAS, so their sources are read instead.
NEED_CUBLAS = {
    "cupy.cublas": "cupy/cublas.py",
    "cupyx.scipy.linalg": "cupyx/scipy/linalg/_solve_triangular.py",
}
OURS_ONLY = {"require_current_device", "is_on_current_device"}


def real(path):
    require_tool(find_spec("cupy"), "CuPy")
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        module, _, name = path.rpartition(".")
        if module not in NEED_CUBLAS:
            raise
        site = Path(find_spec("cupy").origin).parent.parent
        return defined_in_source(site / NEED_CUBLAS[module], name)


def defined_in_source(file, name):
    header = re.search(rf"^def {name}\([^)]*\):", file.read_text(), re.MULTILINE)[0]
    namespace = {}
    exec(f"{header} ...", namespace)
    return namespace[name]


def parameters(function):
    """Names in order. Cython writes a signature only into the first line of the docstring."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        names = ["args"]
    if names[:1] == ["args"] or names[:2] == ["self", "args"]:
        listed = re.search(r"\((.*)\)", function.__doc__.splitlines()[0])[1]
        names = [part.partition("=")[0].split()[-1] for part in listed.split(",") if part]
    return [name for name in names if name not in ("self", "*")]


def assert_accepts(theirs, ours):
    """Whatever the stand-in takes by position or by name, CuPy takes in the same way."""
    if hasattr(ours, "keywords"):
        if ours.keywords and not isinstance(theirs, real("cupy.ufunc")):
            assert set(ours.keywords) <= set(parameters(theirs))
        return
    taken = [p for p in inspect.signature(ours).parameters.values() if p.name != "self"]
    positional = [p.name for p in taken if p.kind == p.POSITIONAL_OR_KEYWORD]
    named = [p.name for p in taken if p.kind == p.KEYWORD_ONLY]
    if positional or named:
        assert parameters(theirs)[: len(positional)] == positional
        assert all(name in parameters(theirs) for name in named)


@pytest.mark.parametrize("path", [*standin.API, *RETURNED])
def test_cupy_has_each_name_with_these_parameters(path):
    theirs, ours = real(path), (standin.API | RETURNED)[path]
    if not inspect.isclass(ours):
        assert_accepts(theirs, ours)
    elif ours.__module__.startswith("tests."):
        if ours not in (array.ndarray, launch.RawKernel):
            assert_accepts(theirs, ours)
        for name, member in vars(ours).items():
            if name not in OURS_ONLY and not name.startswith("_"):
                assert hasattr(theirs, name)
                if callable(member):
                    assert_accepts(getattr(theirs, name), member)


def test_a_launch_takes_shared_memory_by_this_name():
    documented = real("cupy.RawKernel").__call__.__doc__.replace("\\", "")
    assert f"__call__{inspect.signature(launch.RawKernel.__call__)}" in documented


def test_a_signature_that_cupy_lacks_is_noticed():
    with pytest.raises(AssertionError):
        assert_accepts(real("cupy.cublas.syrk"), lambda a, trans: None)


@pytest.mark.parametrize(
    "mix",
    [
        lambda device: device + np.ones(3),
        lambda device: np.ones(3) * device,
        lambda device: np.asarray(device),
        lambda device: device.__setitem__(slice(None), np.ones(3)),
        lambda device: standin.API["cupy.sum"](np.ones(3)),
    ],
)
def test_host_and_device_arrays_do_not_mix(mix):
    with pytest.raises(TypeError):
        mix(standin.asarray(np.ones(3)))


def test_an_array_belongs_to_its_device():
    with standin.Device(1):
        ones = standin.asarray(np.ones(3))
    with pytest.raises(ValueError, match="device 1 was used on 0"):
        ones.sum()


def test_empty_arrays_are_poisoned_and_counted():
    before = array.memory.used
    poisoned = standin.empty((10, 10), np.float32)
    assert np.isnan(poisoned[:5].get()).all()
    assert array.memory.used == before + 400
    del poisoned
    assert array.memory.used == before
