"""What a kernel is told when it is launched."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

TILE = 128  # samples that go through all layers together, sized to the second-level cache
SEGMENT = 64  # samples of a GRU whose products make up one addition to the gradient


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
    kept_tangent: T  # their tangent along (v, dx): written along with `outputs`, and else read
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


class GruJob(NamedTuple, Generic[T]):
    """As `Job`, for a GRU. A member's rows are cut into groups, which chunks take in turn."""

    claimed: T
    members: T
    rows: T  # sequences per member
    steps: T
    group: T  # rows in a group: a divisor of SEGMENT
    groups: T  # per member
    chunks: T  # per member
    scratch: T
    scratch_floats: T  # for each worker
    kept: T  # [member, group, time, row, record]
    kept_tangent: T
    params: T
    params_stride: T
    tangent: T
    tangent_stride: T
    state: T  # [member, row, unit]
    carry: T  # [member, row, time]
    inputs: T  # this and the rest are as in `Job`, with [row, time] for the samples
    input_tangent: T
    cotangent: T
    pulled: T
    outputs: T
    gradient: T
    input_gradient: T


class GruSpace(NamedTuple):
    """How many floats the arrays of a GRU's kernels hold."""

    inputs: int
    units: int

    @property
    def size(self) -> int:
        return (self.inputs + self.units + 2) * 3 * self.units

    @property
    def record(self) -> int:
        """x and h, each with a 1 for the bias; r, z, m and n; and whether h was cleared."""
        return self.inputs + 5 * self.units + 3

    def scratch(self, group: int, records: int) -> int:
        """For one worker, with `records` of each row. No kernel takes more."""
        transposed, gathered = 2 * self.size, 4 * SEGMENT * 3 * self.units
        return (
            transposed + gathered + group * (9 * self.units + self.inputs + records * self.record)
        )


class AgentShape(NamedTuple):
    """What the off-policy update's kernels are compiled for."""

    actor: tuple[tuple[int, ...], str]  # the sizes and the activation
    critic: tuple[tuple[int, ...], str]
    critics: int
    soft: bool  # the actor gives a mean and an offset of log_std, and otherwise only a mean
    quantiles: bool
    first_critic: bool


class AgentScalars(NamedTuple, Generic[T]):
    discount: T
    target_noise: T
    target_noise_clip: T
    huber: T
    log_std: T
    least_offset: T
    most_offset: T


AGENT_ROWS = ("actor", "critic", "target_critic", "alpha", "optimism")
AGENT_BATCH = ("observations", "actions", "rewards", "next_observations", "terminated", "noise")

# As `Job`. `weight` points at each sample's, and `scalars` at the `AgentScalars`. Every array has
# its stride between members, and those of the batch their step between samples.
AGENT_FIELDS = (
    *("claimed", "members", "samples", "chunks", "chunk_samples", "scratch", "scratch_floats"),
    *("weight", "scalars", "gradient", "outputs"),
    *(name + part for name in AGENT_ROWS for part in ("", "_stride")),
    *(name + part for name in AGENT_BATCH for part in ("", "_stride", "_step")),
)
