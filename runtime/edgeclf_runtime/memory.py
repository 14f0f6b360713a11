"""Returns freed heap memory to the operating system."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_ARENA_MAX = -8  # From glibc's malloc.h.
_releasable_memory = threading.Event()


def release_free_memory() -> None:
    """glibc otherwise keeps freed buffers, such as a loaded model's. This changes no allocator setting."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no malloc_trim.
            ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def use_releasable_memory() -> Iterator[None]:
    """Let `release_free_memory` reach the buffers of later threads, and of models loaded in this block.

    Only for a program that owns its process, since glibc's arena limit cannot be restored.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no mallopt.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # malloc_trim shrinks only the main arena's heap.
            _releasable_memory.set()
    try:
        yield
    finally:
        _releasable_memory.clear()


def is_memory_releasable() -> bool:
    """Whether a backend should use malloc instead of a pool that it never frees."""
    return _releasable_memory.is_set()
