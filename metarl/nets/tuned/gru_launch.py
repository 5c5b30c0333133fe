"""The GRU's kernels, on tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from torch import Tensor

from metarl.nets.tuned import memory
from metarl.nets.tuned.compiled import (
    Entry,
    Pair,
    Triple,
    address,
    compile_entry,
    dense,
    dense_rows,
    launch,
    new_gradient,
    summed,
    threads_for,
)
from metarl.nets.tuned.job import GruJob, GruSpace

if TYPE_CHECKING:
    from metarl.nets.tuned.codegen import Target

MOST_CHUNKS = 8


@cache
def _entry(
    space: GruSpace, kind: str, height: int, with_inputs: bool, target: "Target | None"
) -> Entry:
    # Imported here so that LLVM is loaded only by programs that use it.
    from metarl.nets.tuned.codegen import Target
    from metarl.nets.tuned.gru_kernels import GruEmitter

    return compile_entry(GruEmitter(space, height, target or Target.host(), with_inputs), kind)


@dataclass(frozen=True)
class GruKernels:
    """The `Derivatives` of a GRU's outputs along `[member, row, time, input]` sequences.

    Nothing here checks shapes or dtypes.
    """

    space: GruSpace
    state: Tensor
    """Before the first step, `[member, row, unit]`. It is a constant."""
    carry: Tensor | None
    """`[member, row, time]`: 0 where the state is cleared before a step, and otherwise 1."""
    target: "Target | None" = None

    @property
    def outputs(self) -> int:
        return self.space.units

    def new_kept(self, inputs: Tensor) -> Tensor:
        members, rows, steps, _ = inputs.shape
        group = _group(rows)
        return memory.large(members * -(-rows // group) * group * steps * self.space.record)

    def forward(self, params: Tensor, inputs: Tensor, kept: Tensor | None = None) -> Tensor:
        outputs = memory.large(*inputs.shape[:-1], self.outputs)
        given = {"inputs": inputs, "state": self.state, "carry": self.carry, "outputs": outputs}
        self._run("forward", params, kept, inputs.shape, given)
        return outputs

    def pullback(
        self, params: Tensor, kept: Tensor, w: Tensor, for_params: bool, for_inputs: bool
    ) -> Pair:
        given = {"pulled": w}
        return self._run("pullback", params, kept, w.shape, given, None, for_params, for_inputs)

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
        outputs = None if pulls and kept_tangent is not None else memory.large(*shape)
        given = {"cotangent": u, "input_tangent": dx, "pulled": w, "outputs": outputs}
        given["kept_tangent"] = kept_tangent
        for_inputs = pulls and (for_inputs or dx is not None)
        return *self._run("curvature", params, kept, shape, given, v, pulls, for_inputs), outputs

    def _run(
        self,
        kind: str,
        params: Tensor,
        kept: Tensor | None,
        shape: tuple[int, ...],
        given: Mapping[str, Tensor | None],
        v: Tensor | None = None,
        for_params: bool = False,
        for_inputs: bool = False,
    ) -> Pair:
        space, (members, rows, steps, _) = self.space, shape
        arrays = {name: dense(x) for name, x in given.items() if x is not None}
        params, v = dense_rows(params), None if v is None else dense_rows(v)
        group = _group(rows)
        groups = -(-rows // group)
        chunks = min(groups, MOST_CHUNKS)
        threads = threads_for(members * chunks, members * rows * steps * space.size)
        gradient = new_gradient(chunks, members, space.size) if for_params else None
        input_gradient = memory.large(members, rows, steps, space.inputs) if for_inputs else None
        floats = space.scratch(group, steps if kind == "curvature" else 1)
        job = GruJob(
            claimed=0,
            members=members,
            rows=rows,
            steps=steps,
            group=group,
            groups=groups,
            chunks=chunks,
            scratch=memory.scratch(threads * floats),
            scratch_floats=floats,
            params=params.data_ptr(),
            params_stride=params.stride(0),
            kept=address(kept),
            tangent=address(v),
            tangent_stride=0 if v is None else v.stride(0),
            gradient=address(gradient),
            input_gradient=address(input_gradient),
            **{name: address(arrays.get(name)) for name in _ARRAYS},
        )
        with_inputs = for_inputs or "input_tangent" in arrays
        launch(_entry(space, kind, min(group, 4), with_inputs, self.target), job, threads)
        return summed(gradient, chunks, members), input_gradient


_ARRAYS = (
    "kept_tangent",
    "inputs",
    "state",
    "carry",
    "input_tangent",
    "cotangent",
    "pulled",
    "outputs",
)


def _group(rows: int) -> int:
    """Return how many sequences go together: more share each weight that is fetched."""
    return rows if rows < 3 else 4 if rows < 32 else 8 if rows < 64 else 16
