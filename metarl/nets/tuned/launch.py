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

Kind = Literal["forward", "forward_single", "pullback", "curvature"]
Pair = tuple[Tensor | None, Tensor | None]  # shaped like the parameters, and like the inputs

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
    and v are [M, P], `inputs` and dx are [M, ..., in], and u and w are [M, ..., out], all float32.
    """

    def __init__(
        self, sizes: tuple[int, ...], activation: str, target: "Target | None" = None
    ) -> None:
        self.sizes, self.activation, self.target = sizes, activation, target
        self.size = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
        self._entries: dict[tuple[Kind, bool], Callable[..., None]] = {}
        self._machine_code: list[object] = []
        self._entry("forward", with_inputs=False)

    def forward(self, params: Tensor, inputs: Tensor, kept: Tensor | None = None) -> Tensor:
        """Return the outputs, and fill `kept` (from `new_kept`) for the derivatives."""
        inputs = _dense(inputs)
        outputs = memory.empty(*inputs.shape[:-1], self.sizes[-1])
        is_single = kept is None and inputs.numel() == inputs.shape[0] * self.sizes[0]
        kind: Kind = "forward_single" if is_single else "forward"
        self._run(kind, params, kept, outputs, inputs=inputs, outputs=outputs)
        return outputs

    def new_kept(self, inputs: Tensor) -> Tensor:
        members = inputs.shape[0]
        samples = inputs.numel() // (members * self.sizes[0])
        return memory.recycled(members * -(-samples // self._panel_samples) * self._kept_panel)

    def pullback(
        self, params: Tensor, kept: Tensor, w: Tensor, for_params: bool, for_inputs: bool
    ) -> Pair:
        """Return the parts of J^T w that are asked for."""
        return self._run(
            "pullback", params, kept, w, w=_dense(w), for_params=for_params, for_inputs=for_inputs
        )

    def curvature(
        self,
        params: Tensor,
        kept: Tensor,
        shape: tuple[int, ...],
        u: Tensor | None,
        v: Tensor | None,
        dx: Tensor | None,
        w: Tensor | None,
        for_inputs: bool,
    ) -> tuple[Tensor | None, Tensor | None, Tensor]:
        """Return the parts of H(u) (v, dx) + J^T w, and J (v, dx) in the outputs' `shape`.

        None stands for zero.
        """
        outputs = memory.empty(*shape)
        u, dx, w = (None if x is None else _dense(x) for x in (u, dx, w))
        v = torch.zeros_like(params[:1]).expand_as(params) if v is None else _rows(v)
        pulls = u is not None or w is not None
        for_inputs = pulls and (for_inputs or dx is not None)
        gradients = self._run(
            "curvature", params, kept, outputs, None, u, v, dx, w, outputs, pulls, for_inputs
        )
        return *gradients, outputs

    def _run(
        self,
        kind: Kind,
        params: Tensor,
        kept: Tensor | None,
        like_outputs: Tensor,
        inputs: Tensor | None = None,
        u: Tensor | None = None,
        v: Tensor | None = None,
        dx: Tensor | None = None,
        w: Tensor | None = None,
        outputs: Tensor | None = None,
        for_params: bool = False,
        for_inputs: bool = False,
    ) -> Pair:
        entry = self._entry(kind, with_inputs=for_inputs or dx is not None)
        params, members = _rows(params), params.shape[0]
        samples = like_outputs.numel() // (members * self.sizes[-1])
        chunks, chunk_samples = _chunking(samples, self.size)
        threads = min(members * chunks, members * samples * self.size // WORK_PER_THREAD)
        threads = min(threads, torch.get_num_threads()) if threads > 1 else 1
        if chunks == 2 and chunk_samples == TILE and members % threads == 0:
            # One chunk of two tiles makes the same sum, and saves a copy of the gradient.
            chunks, chunk_samples = 1, 2 * TILE
        gradient = input_gradient = None
        if for_inputs:
            input_gradient = memory.empty(*like_outputs.shape[:-1], self.sizes[0])
        if for_params:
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
            input_tangent=0 if dx is None else dx.data_ptr(),
            cotangent=0 if u is None else u.data_ptr(),
            pulled=0 if w is None else w.data_ptr(),
            outputs=0 if outputs is None else outputs.data_ptr(),
            gradient=0 if gradient is None else gradient.data_ptr(),
            input_gradient=0 if input_gradient is None else input_gradient.data_ptr(),
        )
        parallel_for = _parallel_for() if threads > 1 else None
        if parallel_for is None:
            entry(0, 1, _Fields(*job))
        elif parallel_for(0, threads, 1, entry, _Fields(*job)):
            raise RuntimeError("torch could not run the tuned kernel on its threads")
        if gradient is not None and chunks > 1:
            gradient = reduce(torch.add, gradient.view(chunks, members, self.size).unbind())
        return gradient, input_gradient

    def _entry(self, kind: Kind, with_inputs: bool) -> Callable[..., None]:
        if (kind, with_inputs) not in self._entries:
            with _compiling:
                if (kind, with_inputs) not in self._entries:
                    self._compile(kind, with_inputs)
        return self._entries[kind, with_inputs]

    def _compile(self, kind: Kind, with_inputs: bool) -> None:
        # Imported here so that LLVM is loaded only by programs that use it.
        from metarl.nets.tuned.codegen import Target
        from metarl.nets.tuned.kernels import Emitter

        emitter = Emitter(self.sizes, self.activation, self.target or Target.host(), with_inputs)
        getattr(emitter, kind)()
        address, owner = emitter.code.compile()
        self._scratch_floats = emitter.scratch_floats
        self._panel_samples, self._kept_panel = emitter.panel_samples, emitter.kept_panel
        self._machine_code.append(owner)
        self._entries[kind, with_inputs] = _Entry(address)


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
