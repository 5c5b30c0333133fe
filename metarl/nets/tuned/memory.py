"""Buffers that are used again, because touching fresh pages costs more than the arithmetic."""

import math
import threading
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

_SMALL = 1 << 16  # floats; the allocator already recycles blocks below this
_idle: deque[Tensor] = deque(maxlen=8)
_local = threading.local()


def empty(*shape: int) -> Tensor:
    """Allocate float32 on the CPU, whatever torch's default dtype and device are."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def scratch(floats: int) -> int:
    """Return the address of space that is the calling thread's until it calls again."""
    if getattr(_local, "floats", 0) < floats:
        _local.block, _local.floats = empty(floats), floats
    return int(_local.block.data_ptr())


def large(*shape: int) -> Tensor:
    """Be `empty`, in memory that is offered again once the tensor is gone."""
    if (floats := math.prod(shape)) < _SMALL:
        return empty(*shape)
    block = _take_idle(floats)
    lease: np.ndarray = block.numpy()[:floats].reshape(shape)
    weakref.finalize(lease, _idle.append, block).atexit = False
    return torch.from_numpy(lease)


def _take_idle(floats: int) -> Tensor:
    # No lock: a finaliser can run at any point, and each deque operation is atomic.
    for _ in range(len(_idle)):
        try:
            block = _idle.pop()
        except IndexError:
            break
        if floats <= len(block) <= 2 * floats:
            return block
        _idle.appendleft(block)
    return empty(floats)
