"""The MLP's kernels, on tensors."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from torch import Tensor

from metarl.nets.tuned import memory
from metarl.nets.tuned.compiled import (
    WORK_PER_THREAD,
    Entry,
    Pair,
    Triple,
    address,
    compile_entry,
    dense,
    dense_rows,
    launch,
    new_gradient,
    repeated,
    summed,
    threads_for,
)
from metarl.nets.tuned.job import TILE, Job

if TYPE_CHECKING:
    from metarl.nets.tuned.codegen import Target

Kind = Literal["forward", "forward_single", "pullback", "curvature"]

CHUNK_SAMPLES = 1024
MOST_CHUNKS = 32


class Kernels:
    """The `Derivatives` of one shape of MLP, compiled for the host unless a target is given.

    Nothing here checks shapes or dtypes.
    """

    def __init__(
        self, sizes: tuple[int, ...], activation: str, target: "Target | None" = None
    ) -> None:
        self.sizes, self.activation, self.target = sizes, activation, target
        self.outputs = sizes[-1]
        self.size = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
        self._entries: dict[tuple[Kind, bool], Entry] = {}
        self._entry("forward", with_inputs=False)

    def forward(self, params: Tensor, inputs: Tensor, kept: Tensor | None = None) -> Tensor:
        inputs, shape = dense(inputs), inputs.shape
        outputs = memory.empty(*shape[:-1], self.outputs)
        self._run(_forward_kind(shape, kept), params, kept, shape, inputs=inputs, outputs=outputs)
        return outputs

    def prepared(self, params: Tensor, inputs: Tensor) -> tuple[Tensor, Callable[[], None]]:
        """Return outputs, and a function that fills them from what dense `inputs` then hold."""
        params, (members, samples, _) = dense_rows(params), inputs.shape
        entry = self._entry(_forward_kind(inputs.shape, None), False)
        outputs, scratch = (
            memory.empty(members, samples, self.outputs),
            memory.empty(self._scratch_floats),
        )
        arrays = {"params": params, "inputs": inputs, "outputs": outputs, "scratch": scratch}
        job = Job(*[0] * len(Job._fields))._replace(
            members=members,
            samples=samples,
            chunks=1,
            chunk_samples=samples,
            params_stride=params.stride(0),
            **{name: array.data_ptr() for name, array in arrays.items()},
        )
        return outputs, repeated(entry, job, arrays)

    def new_kept(self, inputs: Tensor) -> Tensor:
        members = inputs.shape[0]
        samples = inputs.numel() // (members * self.sizes[0])
        return memory.large(members * -(-samples // self._panel_samples) * self._kept_panel)

    def pullback(
        self, params: Tensor, kept: Tensor, w: Tensor, for_params: bool, for_inputs: bool
    ) -> Pair:
        return self._run("pullback", params, kept, w.shape, for_params, for_inputs, w=dense(w))

    def curvature(
        self,
        params: Tensor,
        kept: Tensor,
        shape: tuple[int, ...],
        u: Tensor | None,
        v: Tensor,
        dx: Tensor | None,
        w: Tensor | None,
        for_inputs: bool,
        kept_tangent: Tensor | None = None,
    ) -> Triple:
        pulls = u is not None or w is not None
        outputs = None if pulls and kept_tangent is not None else memory.empty(*shape)
        u, dx, w = (None if x is None else dense(x) for x in (u, dx, w))
        for_inputs = pulls and (for_inputs or dx is not None)
        arrays = u, dense_rows(v), dx, w, kept_tangent, outputs
        return *self._run("curvature", params, kept, shape, pulls, for_inputs, *arrays), outputs

    def _run(
        self,
        kind: Kind,
        params: Tensor,
        kept: Tensor | None,
        shape: tuple[int, ...],
        for_params: bool = False,
        for_inputs: bool = False,
        u: Tensor | None = None,
        v: Tensor | None = None,
        dx: Tensor | None = None,
        w: Tensor | None = None,
        kept_tangent: Tensor | None = None,
        outputs: Tensor | None = None,
        inputs: Tensor | None = None,
    ) -> Pair:
        entry = self._entry(kind, for_inputs or dx is not None)
        params, members, samples = dense_rows(params), shape[0], math.prod(shape[1:-1])
        chunks, chunk_samples = _chunking(samples, self.size)
        threads = threads_for(members * chunks, members * samples * self.size)
        if chunks == 2 and chunk_samples == TILE and members % threads == 0:
            # One chunk of two tiles makes the same sum, and saves a copy of the gradient.
            chunks, chunk_samples = 1, 2 * TILE
        gradient = new_gradient(chunks, members, self.size) if for_params else None
        input_gradient = memory.large(*shape[:-1], self.sizes[0]) if for_inputs else None
        job = Job(
            claimed=0,
            members=members,
            samples=samples,
            chunks=chunks,
            chunk_samples=chunk_samples,
            scratch=memory.scratch(threads * self._scratch_floats),
            kept=address(kept),
            kept_tangent=address(kept_tangent),
            params=params.data_ptr(),
            params_stride=params.stride(0),
            tangent=address(v),
            tangent_stride=0 if v is None else v.stride(0),
            inputs=address(inputs),
            input_tangent=address(dx),
            cotangent=address(u),
            pulled=address(w),
            outputs=address(outputs),
            gradient=address(gradient),
            input_gradient=address(input_gradient),
        )
        launch(entry, job, threads)
        return summed(gradient, chunks, members), input_gradient

    def _entry(self, kind: Kind, with_inputs: bool) -> Entry:
        if (kind, with_inputs) not in self._entries:
            self._compile(kind, with_inputs)
        return self._entries[kind, with_inputs]

    def _compile(self, kind: Kind, with_inputs: bool) -> None:
        # Imported here so that LLVM is loaded only by programs that use it.
        from metarl.nets.tuned.codegen import Target
        from metarl.nets.tuned.kernels import Emitter

        emitter = Emitter(self.sizes, self.activation, self.target or Target.host(), with_inputs)
        self._scratch_floats = emitter.scratch_floats
        self._panel_samples, self._kept_panel = emitter.panel_samples, emitter.kept_panel
        self._entries[kind, with_inputs] = compile_entry(emitter, kind)


def _forward_kind(shape: tuple[int, ...], kept: Tensor | None) -> Kind:
    return "forward_single" if kept is None and math.prod(shape[1:-1]) == 1 else "forward"


@lru_cache
def _chunking(samples: int, size: int) -> tuple[int, int]:
    """Return the number and length of a member's chunks, which fix the order of every sum."""
    chunks = min(-(-samples // CHUNK_SAMPLES), MOST_CHUNKS)
    if samples * size >= 2 * WORK_PER_THREAD:
        chunks = max(chunks, 2)
    length = -(-samples // (chunks * TILE)) * TILE
    return -(-samples // length), length
