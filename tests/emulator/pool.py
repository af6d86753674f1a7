"""Device memory behind a pool that behaves as CuPy's does.

A freed block stays with the pool. A request takes the tightest room in any block, and the driver
gets a block back only when all of it is idle. So one small array can pin a large block.
"""

import threading
import weakref
from dataclasses import dataclass


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,}).")


@dataclass
class _Block:
    size: int
    room: int


class Memory:
    """`used` counts the bytes of live arrays, and `reserved` those taken from the driver."""

    def __init__(self):
        self.capacity = 1 << 30
        self.limit = 0  # the pool's own, if it is not 0
        self.used = self.peak = self.reserved = self.peak_reserved = 0
        self._blocks = []
        self._live = set()
        self._lock = threading.RLock()

    def track(self, owner):
        """Count a NumPy array that owns its data, for as long as it lives."""
        size = owner.nbytes
        with self._lock:
            if id(owner) in self._live or size == 0:
                return
            fitting = [block for block in self._blocks if block.room >= size]
            block = min(fitting, key=lambda block: block.room) if fitting else self._reserve(size)
            block.room -= size
            self.used += size
            self.peak = max(self.peak, self.used)
            self._live.add(id(owner))
        weakref.finalize(owner, self._free, id(owner), block, size)

    def release_idle(self):
        with self._lock:
            self._blocks = [block for block in self._blocks if block.room < block.size]
            self.reserved = sum(block.size for block in self._blocks)

    def _reserve(self, size):
        ceiling = min(self.capacity, self.limit or self.capacity)
        if self.reserved + size > ceiling:
            self.release_idle()
        if self.reserved + size > ceiling:
            raise OutOfMemoryError(size, self.reserved)
        self._blocks.append(_Block(size, size))
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return self._blocks[-1]

    def _free(self, key, block, size):
        with self._lock:
            self._live.remove(key)
            block.room += size
            self.used -= size
