"""The off-policy update's kernels, on tensors."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from torch import Tensor

from metarl.nets.tuned import memory
from metarl.nets.tuned.compiled import (
    WORK_PER_THREAD,
    Entry,
    address,
    compile_entry,
    launch,
    new_gradient,
    summed,
    threads_for,
)
from metarl.nets.tuned.job import AGENT_BATCH, AGENT_ROWS, AgentScalars, AgentShape

if TYPE_CHECKING:
    from metarl.nets.tuned.codegen import Target

CHUNK_SAMPLES = 512
MOST_CHUNKS = 8


@cache
def _entry(shape: AgentShape, kind: str, target: "Target | None") -> tuple[Entry, int]:
    # Imported here so that LLVM is loaded only by programs that use it.
    from metarl.nets.tuned.agent_kernels import AgentEmitter
    from metarl.nets.tuned.codegen import Target

    emitter = AgentEmitter(shape, target or Target.host())
    return compile_entry(emitter, kind), emitter.scratch_floats


@lru_cache
def _constants(*values: float) -> Tensor:
    return memory.empty(0).new_tensor(values)


def run(
    shape: AgentShape,
    scalars: AgentScalars[float],
    kind: str,
    size: int,
    width: int,
    arrays: dict[str, Tensor],
    target: "Target | None" = None,
) -> tuple[Tensor, Tensor | None]:
    """Return a kernel's gradient, `[member, size]`, and `width` outputs for each sample, if any.

    `arrays` has those of `AGENT_ROWS` and `AGENT_BATCH` that the kernel reads, as float32. They
    have an entry for each member or one for all. Nothing here checks that.
    """
    entry, floats = _entry(shape, kind, target)
    members, samples, _ = arrays["observations"].shape
    work = samples * (arrays["actor"].size(1) + arrays["critic"].size(1))
    chunks = min(-(-samples // CHUNK_SAMPLES), MOST_CHUNKS)
    chunks = max(chunks, 1 + (work >= 2 * WORK_PER_THREAD))
    chunk_samples = -(-samples // (32 * chunks)) * 32  # whole panels, at any vector width
    chunks = -(-samples // chunk_samples)
    threads = threads_for(members * chunks, members * work)
    gradient = new_gradient(chunks, members, size)
    outputs = memory.empty(members, samples, width) if width else None
    constants = _constants(1 / samples, *scalars)

    job = [0, members, samples, chunks, chunk_samples, memory.scratch(threads * floats), floats]
    job += constants.data_ptr(), constants.data_ptr() + 4, gradient.data_ptr(), address(outputs)
    dense = []  # copies, which must live until the kernel is done
    for name in (*AGENT_ROWS, *AGENT_BATCH):
        if (array := arrays.get(name)) is None:
            job += [0] * (3 if name in AGENT_BATCH else 2)
            continue
        if array.stride(-1) != 1:
            dense.append(array := array.contiguous())
        job += array.data_ptr(), array.stride(0) if array.size(0) > 1 else 0
        if name in AGENT_BATCH:
            job.append(array.stride(1))
    launch(entry, job, threads)
    total = summed(gradient, chunks, members)
    assert total is not None
    return total, outputs
