"""Compile kernels on first use and run them on tensors, on torch's own threads."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, reduce
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from metarl.nets.tuned import memory
from metarl.nets.tuned.job import TILE, Job

if TYPE_CHECKING:
    from metarl.nets.tuned.codegen import Target

Kind = Literal["forward", "pullback", "curvature"]

CHUNK_SAMPLES = 1024
MOST_CHUNKS = 32
WORK_PER_THREAD = 2_000_000  # parameters x samples that repay waking another thread

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_Fields = ctypes.c_int64 * len(Job._fields)
_compiling = threading.Lock()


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


class Kernels:
    """The compiled kernels of one shape of network, for the host unless a target is given.

    Nothing here checks shapes or dtypes. With M members, N samples and P parameters, `params`
    and v are [M, P], `inputs` is [M, ..., in], and u and w are [M, ..., out], all float32.
    """

    def __init__(
        self, sizes: tuple[int, ...], activation: str, target: "Target | None" = None
    ) -> None:
        self.sizes, self.activation, self.target = sizes, activation, target
        self.size = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
        self._entries: dict[Kind, Callable[..., None]] = {}
        self._machine_code: list[object] = []
        self._entry("forward")

    def forward(self, params: Tensor, inputs: Tensor, kept: Tensor | None = None) -> Tensor:
        """Return the outputs, and fill `kept` (from `new_kept`) for the derivatives."""
        inputs = _dense(inputs)
        outputs = memory.empty(*inputs.shape[:-1], self.sizes[-1])
        self._run("forward", params, kept, outputs, inputs=inputs, outputs=outputs)
        return outputs

    def new_kept(self, inputs: Tensor) -> Tensor:
        members = inputs.shape[0]
        samples = inputs.numel() // (members * self.sizes[0])
        return memory.recycled(members * -(-samples // self._panel_samples) * self._kept_panel)

    def pullback(self, params: Tensor, kept: Tensor, w: Tensor) -> Tensor:
        """Return J^T w."""
        gradient = self._run("pullback", params, kept, w, w=_dense(w), has_gradient=True)
        assert gradient is not None
        return gradient

    def curvature(
        self,
        params: Tensor,
        kept: Tensor,
        shape: tuple[int, ...],
        u: Tensor | None,
        v: Tensor,
        w: Tensor | None,
    ) -> tuple[Tensor | None, Tensor]:
        """Return H(u) v + J^T w, and J v in the outputs' `shape`. None stands for zero."""
        outputs = memory.empty(*shape)
        u, w = (None if x is None else _dense(x) for x in (u, w))
        has_gradient = u is not None or w is not None
        gradient = self._run(
            "curvature", params, kept, outputs, None, u, _rows(v), w, outputs, has_gradient
        )
        return gradient, outputs

    def _run(
        self,
        kind: Kind,
        params: Tensor,
        kept: Tensor | None,
        like_outputs: Tensor,
        inputs: Tensor | None = None,
        u: Tensor | None = None,
        v: Tensor | None = None,
        w: Tensor | None = None,
        outputs: Tensor | None = None,
        has_gradient: bool = False,
    ) -> Tensor | None:
        entry, params, members = self._entry(kind), _rows(params), params.shape[0]
        samples = like_outputs.numel() // (members * self.sizes[-1])
        chunks, chunk_samples = _chunking(samples, self.size)
        threads = min(members * chunks, members * samples * self.size // WORK_PER_THREAD)
        threads = min(threads, torch.get_num_threads()) if threads > 1 else 1
        gradient = None
        if has_gradient:
            floats = chunks * members * self.size
            gradient = memory.recycled(floats) if chunks > 1 else memory.empty(members, self.size)
        job = Job(
            claimed=0,
            members=members,
            samples=samples,
            chunks=chunks,
            chunk_samples=chunk_samples,
            scratch=memory.scratch(threads * self._scratch_floats),
            kept=0 if kept is None else kept.data_ptr(),
            params=params.data_ptr(),
            params_stride=params.stride(0),
            tangent=0 if v is None else v.data_ptr(),
            tangent_stride=0 if v is None else v.stride(0),
            inputs=0 if inputs is None else inputs.data_ptr(),
            cotangent=0 if u is None else u.data_ptr(),
            pulled=0 if w is None else w.data_ptr(),
            outputs=0 if outputs is None else outputs.data_ptr(),
            gradient=0 if gradient is None else gradient.data_ptr(),
        )
        parallel_for = _parallel_for() if threads > 1 else None
        if parallel_for is None:
            entry(0, 1, _Fields(*job))
        elif parallel_for(0, threads, 1, entry, _Fields(*job)):
            raise RuntimeError("torch could not run the tuned kernel on its threads")
        if gradient is None or chunks == 1:
            return gradient
        return reduce(torch.add, gradient.view(chunks, members, self.size).unbind())

    def _entry(self, kind: Kind) -> Callable[..., None]:
        if kind not in self._entries:
            with _compiling:
                if kind not in self._entries:
                    self._compile(kind)
        return self._entries[kind]

    def _compile(self, kind: Kind) -> None:
        # Imported here so that LLVM is loaded only by programs that use it.
        from metarl.nets.tuned.codegen import Target
        from metarl.nets.tuned.kernels import Emitter

        emitter = Emitter(self.sizes, self.activation, self.target or Target.host())
        getattr(emitter, kind)()
        address, owner = emitter.code.compile()
        self._scratch_floats = emitter.scratch_floats
        self._panel_samples, self._kept_panel = emitter.panel_samples, emitter.kept_panel
        self._machine_code.append(owner)
        self._entries[kind] = _Entry(address)


def _chunking(samples: int, size: int) -> tuple[int, int]:
    """Return the number and length of a member's chunks, which fix the order of every sum."""
    chunks = min(-(-samples // CHUNK_SAMPLES), MOST_CHUNKS)
    if samples * size >= 2 * WORK_PER_THREAD:
        chunks = max(chunks, 2)
    length = -(-samples // (chunks * TILE)) * TILE
    return -(-samples // length), length


def _dense(tensor: Tensor) -> Tensor:
    """Return the values in contiguous memory; autograd has zero tensors with no memory at all."""
    return tensor.contiguous() if tensor.data_ptr() else memory.empty(*tensor.shape).zero_()


def _rows(tensor: Tensor) -> Tensor:
    """Return a matrix whose rows are each contiguous, however far apart."""
    return tensor if tensor.stride(1) == 1 and tensor.data_ptr() else _dense(tensor)
