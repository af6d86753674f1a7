"""Emulated devices and their arrays, which wrap NumPy's so that host and device cannot mix."""

import threading
import time
from contextlib import contextmanager

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.emulator.pool import Memory

N_DEVICES = 2


class _Thread(threading.local):
    device = 0  # as in CUDA, a new thread begins on the first device
    is_device = False  # whether it is doing a device's work


class Meter:
    """What has crossed to and from the devices, and the processor time that stood in for them.

    The time is the whole process's, so it is right only while one thread works at a time.
    """

    def __init__(self):
        self.uploaded = self.downloaded = 0
        self.device_seconds = 0.0

    @property
    def crossed(self):
        return self.uploaded + self.downloaded

    @contextmanager
    def as_device(self):
        is_outermost, this_thread.is_device = not this_thread.is_device, True
        began = time.process_time()
        try:
            yield
        finally:
            if is_outermost:
                self.device_seconds += time.process_time() - began
                this_thread.is_device = False


this_thread = _Thread()
memory = Memory()
meter = Meter()


def unwrap(value):
    """The NumPy arrays behind device arrays. A host array among them is an error."""
    if isinstance(value, ndarray):
        value.require_current_device()
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("A host array was mixed with device arrays.")
    if isinstance(value, tuple | list):
        return type(value)(map(unwrap, value))
    return value


def wrap(value):
    """Results stay on the device. As in CuPy, a scalar becomes an array of no dimensions."""
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return tuple(map(wrap, value)) if isinstance(value, tuple | list) else value


def on_device(function, keywords=()):
    """A NumPy function as one of device arrays, which takes only these keywords."""

    def call(*args, **kwargs):
        if unknown := kwargs.keys() - set(keywords):
            raise TypeError(f"The stand-in's {function.__name__} does not take {unknown}.")
        given = {name: unwrap(value) for name, value in kwargs.items()}
        with meter.as_device(), np.errstate(all="ignore"):  # a GPU gives no such warnings
            result = function(*unwrap(args), **given)
        return wrap(result) if kwargs.get("out") is None else kwargs["out"]

    call.keywords = keywords
    return call


REDUCTION = ("axis", "out", "keepdims")
METHODS = {
    **dict.fromkeys(["all", "any", "max", "min", "argmax", "argmin"], REDUCTION),
    **dict.fromkeys(["sum", "mean"], (*REDUCTION, "dtype")),
    **dict.fromkeys(["diagonal", "fill", "ravel", "reshape", "transpose", "view"], ()),
    "astype": ("order", "copy"),
    "copy": ("order",),
    "trace": ("dtype",),
}
_SPECIAL_METHODS = ["getitem", "setitem"]
_DOWNLOADS = ["item", "__bool__", "__int__", "__float__"]
ATTRIBUTES = ["shape", "ndim", "size", "dtype", "itemsize", "nbytes", "flags", "strides", "T"]


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, host):
        memory.track(host.base if isinstance(host.base, np.ndarray) else host)
        self.host = host
        self._device = this_thread.device

    @property
    def is_on_current_device(self):
        return self._device == this_thread.device

    def require_current_device(self):
        if not self.is_on_current_device:
            raise ValueError(f"An array of device {self._device} was used on {this_thread.device}.")

    def __len__(self):
        return len(self.host)

    def get(self):
        meter.downloaded += self.nbytes
        return np.array(self.host, order="C")

    def set(self, arr):
        if (arr.dtype, arr.shape) != (self.dtype, self.shape) or not self.flags.c_contiguous:
            raise TypeError("set needs a contiguous array of the same type and shape.")
        meter.uploaded += self.nbytes
        unwrap(self)[...] = arr

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,), **kwargs):
        if method != "__call__":
            return NotImplemented
        return on_device(ufunc, ("out", "dtype"))(*inputs, out=out[0], **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        """CuPy takes over any function of NumPy's that it has. Only `Rows.lengths` relies on it."""
        return on_device(np.diff)(*args, **kwargs) if func is np.diff else NotImplemented

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__


def _forward(name, keywords=()):
    setattr(ndarray, name, on_device(getattr(np.ndarray, name), keywords))


def _download(name):
    def convert(self):
        return getattr(self.get(), name)()

    setattr(ndarray, name, convert)


for _name in _DOWNLOADS:
    _download(_name)
for _name, _keywords in METHODS.items():
    _forward(_name, _keywords)
for _name in _SPECIAL_METHODS:
    _forward(f"__{_name}__")
for _name in ATTRIBUTES:
    _get = getattr(np.ndarray, _name).__get__
    setattr(ndarray, _name, property(lambda self, get=_get: _attribute(get(self.host))))


def _attribute(value):
    return wrap(value) if isinstance(value, np.ndarray) else value
