"""What all kernels share: compiling one, and running it on torch's own threads."""

import ctypes
import threading
from array import array
from collections.abc import Callable, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from metarl.nets.tuned import memory

Pair = tuple[Tensor | None, Tensor | None]  # shaped like the parameters, and like the inputs
Triple = tuple[Tensor | None, Tensor | None, Tensor | None]  # and like the outputs
Entry = Callable[..., None]

WORK_PER_THREAD = 1_000_000  # parameters x samples that repay waking another thread

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_compiling = threading.Lock()
_machine_code: list[object] = []


def compile_entry(emitter: Any, kind: str) -> Entry:
    """Have `emitter` emit its kernel of that name, and return it as a function."""
    with _compiling:
        getattr(emitter, kind)()
        start, owner = emitter.code.compile()
    _machine_code.append(owner)
    return _Entry(start)


def threads_for(chunks: int, work: int) -> int:
    threads = min(chunks, work // WORK_PER_THREAD)
    return min(threads, torch.get_num_threads()) if threads > 1 else 1


def launch(entry: Entry, job: Sequence[int], threads: int) -> None:
    words = array("q", job)
    fields, _ = words.buffer_info()
    parallel_for = _parallel_for() if threads > 1 else None
    if parallel_for is None:
        entry(0, 1, fields)
    elif parallel_for(0, threads, 1, entry, fields):
        raise RuntimeError("torch could not run the tuned kernel on its threads")


def repeated(entry: Entry, job: Sequence[int], owners: object) -> Callable[[], None]:
    """Return a function that runs the job on its own thread, and keeps its memory's `owners`."""
    words = array("q", job)
    fields, _ = words.buffer_info()

    def again(owners: object = owners) -> None:
        words[0] = 0  # no chunk is claimed yet
        entry(0, 1, fields)

    return again


@cache
def _parallel_for() -> Callable[..., int] | None:
    """Find `torch_parallel_for` of torch's stable C interface, which older releases lack.

    A pool of our own would be starved by torch's workers, which spin after each operation.
    """
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        path = Path(torch.__file__).parent / "lib" / name
        if path.exists() and hasattr(library := ctypes.CDLL(str(path)), "torch_parallel_for"):
            function = library.torch_parallel_for
            function.argtypes = [*[ctypes.c_int64] * 3, _Entry, ctypes.c_void_p]
            return function
    return None


def new_gradient(chunks: int, members: int, size: int) -> Tensor:
    """Return room for each chunk's share of the gradient, which `summed` adds up."""
    return memory.large(chunks * members * size) if chunks > 1 else memory.empty(members, size)


def summed(gradient: Tensor | None, chunks: int, members: int) -> Tensor | None:
    if gradient is None or chunks == 1:
        return gradient
    first, second, *others = gradient.view(chunks, members, -1).unbind()
    return reduce(Tensor.add_, others, first + second)


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def dense(tensor: Tensor) -> Tensor:
    """Return the values in contiguous memory; autograd has zero tensors with no memory at all."""
    return tensor.contiguous() if tensor.data_ptr() else memory.empty(*tensor.shape).zero_()


def dense_rows(tensor: Tensor) -> Tensor:
    """Return a matrix whose rows are each contiguous, however far apart."""
    return tensor if tensor.stride(1) == 1 and tensor.data_ptr() else dense(tensor)
