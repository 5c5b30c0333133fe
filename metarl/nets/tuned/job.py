"""What a kernel is told when it is launched."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

TILE = 128  # samples that go through all layers together, sized to the second-level cache


class Job(NamedTuple, Generic[T]):
    """Counts and addresses of float32 arrays, as 64-bit integers; address 0 means absent.

    Each member's samples are cut into chunks, and workers claim one chunk at a time.
    """

    claimed: T  # chunks handed out so far
    members: T
    samples: T  # per member
    chunks: T  # per member
    chunk_samples: T  # a multiple of TILE
    scratch: T  # a region for each worker
    kept: T  # the activations that the forward pass leaves for its derivatives
    params: T  # [member, size]
    params_stride: T
    tangent: T  # v [member, size]
    tangent_stride: T
    inputs: T  # [member, sample, in]
    input_tangent: T  # dx [member, sample, in]
    cotangent: T  # u [member, sample, out]
    pulled: T  # w [member, sample, out]
    outputs: T  # result [member, sample, out]
    gradient: T  # result [chunk, member, size]
    input_gradient: T  # result [member, sample, in]
