"""The contracts through which networks, losses, samplers, learners and evaluators meet."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from torch import Tensor

from metarl.core.errors import UsageError
from metarl.core.rollouts import Rollouts
from metarl.core.schedule import Schedule
from metarl.core.tasks import Floats

Params = Tensor
"""`[member, size]`: one flat row for each task, local policy or critic. Never changed in place."""

Metrics = dict[str, float]

Loss = Tensor | tuple[Tensor, Mapping[str, Any]]
"""A loss for each member, `[member]`; or that, and metrics, each one number or `[member]`."""


class Distribution(Protocol):
    """Action distributions with any leading shape; actions are `[..., column]`."""

    def log_prob(self, actions: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...

    def kl(self, other: Self) -> Tensor:
        """Return KL(self || other)."""

    def mismatch(self, other: Self) -> Tensor:
        """Return what distillation minimises: the means' squared distance, or else the KL."""

    def sample(self, noise: Tensor) -> Tensor:
        """Turn standard normal noise, one number for each column, into actions."""

    def pack(self) -> Tensor:
        """Return the distribution's parameters as one tensor, `[..., width]`."""


class PolicyFunction(Protocol):
    """A function from parameters and experience to action distributions."""

    @property
    def size(self) -> int:
        """How many leading columns of a parameter row the policy reads."""

    def __call__(self, params: Params, rollouts: Rollouts) -> Distribution:
        """Return pi(. | s) at every step of `rollouts`."""

    def unpack(self, packed: Tensor) -> Distribution:
        """Invert `Distribution.pack`. Values near a packed one must give a distribution too."""


class Objective(Protocol):
    """A loss to minimise, from the policy's distributions at each step."""

    def __call__(self, pi: Distribution, rollouts: Rollouts, /) -> Loss: ...


class Adaptation(Protocol):
    """One inner update of each task's parameters, on that task's own rollouts."""

    def __call__(self, params: Params, rollouts: Rollouts, /) -> Params: ...


class Decision(NamedTuple):
    """An actor's answer for one time step, `[task, episode, ...]`."""

    actions: Tensor
    behaviour: Tensor
    memory: Tensor | None


ArrayActor = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""Maps observations and noise to new arrays of actions and behaviour. It serves one thread."""


class Actor(Protocol):
    """A policy with its parameters fixed, as a sampler drives it.

    It may also have `observe(memory, actions, rewards, ended)`, which returns its memory once it
    knows how a step went; `mode(behaviour)`, the likeliest action of a packed distribution; and
    `export(memory, actions)`, which returns it as a `torch.nn.Module`. Where the environment
    masks actions, it is called with one more argument, `illegal`: one time step of that field of
    `Rollouts`.

    To save time, `on_arrays(tasks, episodes)` may return it as an `ArrayActor`.
    """

    def blank_memory(self, tasks: int, episodes: int) -> Tensor | None:
        """Return the memory that episodes start with, or `None` if the actor has none."""

    def __call__(self, observations: Tensor, noise: Tensor, memory: Tensor | None) -> Decision:
        """Act on raw observations, using standard normal `noise` as the only randomness."""

    def log_prob(self, behaviour: Tensor, actions: Tensor) -> Tensor: ...

    def for_tasks(self, part: range, total: int) -> "Actor":
        """Return the actor of `part` of a batch's `total` tasks. It is pickled for a worker."""


def decide(
    actor: Actor,
    observations: Tensor,
    noise: Tensor,
    memory: Tensor | None,
    illegal: Tensor | None,
) -> Decision:
    """Call `actor`, with the action mask if there is one."""
    if illegal is None:
        return actor(observations, noise, memory)
    if not takes(type(actor).__call__, "illegal"):
        raise UsageError(
            f"The environment masks its actions, and {type(actor).__name__} takes no mask. Add the "
            "argument `illegal=None` to its `__call__`, or use --simulator.action-mask false."
        )
    return actor(observations, noise, memory, illegal=illegal)  # type: ignore[call-arg]


@functools.lru_cache(maxsize=64)
def takes(function: Callable[..., Any], argument: str) -> bool:
    """Tell whether `function` can be given the keyword `argument`."""
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == argument or p.kind is p.VAR_KEYWORD for p in parameters)


def members_for(values: Tensor, part: range, total: int) -> Tensor:
    """Return the rows that serve `part` of `total` tasks, of which each row has an equal run."""
    if len(values) == 1:
        return values
    return values[[task * len(values) // total for task in part]]


State = TypeVar("State")


class FewShot(Protocol[State]):
    """A way to get better at new tasks from their episodes. The evaluator knows only this.

    It may also have `beliefs(state, rollouts)`, which `render` draws: a number from 0 to 1 for each
    of the family's listed states, before each step of the first episode and after its last.
    """

    def start(self, tasks: range) -> State:
        """Return the state before any experience, for these of the evaluation's tasks."""

    def update(self, state: State, rollouts: Rollouts) -> State: ...

    def actor(self, state: State) -> Actor: ...


class Learner(Protocol):
    """Something that improves by iterations. A run knows only this of it.

    It may also have `prepare()`, which is called before training, after any checkpoint is loaded,
    and before anything is written: the place for costly set-up that evaluation does not need. Long
    work before the first iteration goes in a generator `pretrain()`, which yields wherever the
    state can be saved. `start_from(trained)` takes over another run's weights, and
    `fixed_tasks()` gives the only tasks that it trains on, if those are not the kit's.
    """

    def iterate(self) -> Metrics:
        """Run one iteration. The metrics include `env_steps`, a running total."""

    def few_shot(self, schedule: Schedule) -> FewShot[Any]:
        """Return how the present parameters adapt to new tasks. It must not change the learner."""

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs, as nested tensors, numbers, strings and lists."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


Policy = PolicyFunction
"""The name that `PolicyFunction` was released under."""
