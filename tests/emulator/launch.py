"""cupy.RawModule and RawKernel on the emulator. Unlike CuPy's, they check their arguments."""

import ctypes
import math
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from tests.emulator import compiler
from tests.emulator.array import ndarray

MAX_SHARED_BYTES = 48 << 10
MAX_GRID = (2**24 - 1, 65535, 65535)  # the first is the emulator's own limit

_one_launch = threading.Lock()


class KernelFault(Exception):
    """A race, a stray access, a divergence, an overflow or a hang."""


@dataclass
class Machine:
    architecture: int = 800
    multiprocessors: int = 1
    threads_per_multiprocessor: int = 384  # what the driver says are resident
    taken_devices: tuple[int, ...] = ()  # full, or another program's alone
    contexts: dict = field(default_factory=dict)  # the device of each thread that has used one
    resident_blocks: int = 3  # that take turns in a launch
    reversed: bool = False
    max_steps: int = 10**9


machine = Machine()


class _Buffer(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("start", "bytes", "item_bytes", "argument")]


class _Launch(ctypes.Structure):
    _fields_ = [
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("dynamic_shared_bytes", ctypes.c_size_t),
        ("buffers", ctypes.POINTER(_Buffer)),
        ("n_buffers", ctypes.c_size_t),
        ("resident_blocks", ctypes.c_size_t),
        ("reversed", ctypes.c_size_t),
        ("max_steps", ctypes.c_size_t),
    ]


class RawModule:
    def __init__(self, *, code=None, options=()):
        self._library = compiler.compile_kernels(code, machine.architecture)

    def get_function(self, name):
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library, name):
        self.name = name
        self._entry = ctypes.cast(library[f"call_{name}"], ctypes.c_void_p)
        text = ctypes.create_string_buffer(1024)
        with _one_launch:  # this code is instrumented too, and would pass for a running kernel's
            library[f"describe_{name}"](text)
        self._parameters = text.value.decode().split()

    @property
    def kernel(self):
        return SimpleNamespace(ptr=self._entry.value)

    def __call__(self, grid, block, args, *, shared_mem=0):
        grid, block = ((*size, 1, 1)[:3] for size in (grid, block))
        fits = all(1 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=True))
        if not (fits and 1 <= math.prod(block) <= 1024 and shared_mem <= MAX_SHARED_BYTES):
            raise ValueError(f"{self.name}: cannot launch {grid} × {block} with {shared_mem} bytes")
        if not isinstance(args, tuple) or len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes a tuple of {len(self._parameters)} arguments")
        values = [self._value(position, argument) for position, argument in enumerate(args)]
        buffers = [
            _Buffer(argument.host.ctypes.data, argument.nbytes, argument.itemsize, position)
            for position, argument in enumerate(args)
            if isinstance(argument, ndarray) and argument.size
        ]
        request = _Launch(
            self._entry,
            (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
            grid,
            block,
            shared_mem,
            (_Buffer * len(buffers))(*buffers),
            len(buffers),
            machine.resident_blocks,
            machine.reversed,
            machine.max_steps,
        )
        with _one_launch:
            fault = compiler.runtime().run_kernel(ctypes.byref(request))
        if fault:
            raise KernelFault(f"{self.name}: {fault.decode()}")

    def _value(self, position, argument):
        """The bytes that CuPy would pass. It sends a Python int as int64, a float as float64."""
        wanted = self._parameters[position]
        if isinstance(argument, ndarray):
            argument.require_current_device()
            given = "*" + argument.dtype.str[1:] + " strided" * (not argument.flags.c_contiguous)
            value = np.array(argument.host.ctypes.data if argument.size else 0, np.uintp)
        else:
            value = np.array(argument)
            given = "a host array" if isinstance(argument, np.ndarray) else value.dtype.str[1:]
        if given != wanted:
            raise TypeError(f"{self.name}: argument {position} is {given}, not {wanted}")
        return value
