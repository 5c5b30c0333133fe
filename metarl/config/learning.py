"""What is collected, the policy, and the on-policy updates."""

from typing import Annotated, Literal

from pydantic import Field

from metarl.config.section import (
    Code,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Section,
    Unit,
)


class Batch(Section):
    """What one iteration collects."""

    tasks: Count = 20
    """Tasks per iteration."""
    episodes: Count = 20
    """Episodes per task, before each inner step and after the last."""
    horizon: Count | None = None
    """Steps after which an episode is cut. Default: the environment's own limit, or 1000."""
    segment: CountOrZero = 0
    """Collect this many steps from each of `envs` running environments, instead of whole episodes.
    Base algorithms only."""
    envs: Count = 8
    """Environments that run side by side when collecting segments; for each task with
    `per_task`."""
    per_task: bool = False
    """Train a base algorithm separately on each of `tasks` fixed tasks: experts."""
    chunk: Count = 100_000
    """Most steps to differentiate at once. Lower it to save memory. With an encoder, the default
    falls as observations grow."""


class PolicyOptions(Section):
    """The policy network."""

    hidden: tuple[Count, ...] = (64, 64)
    """Widths of the hidden layers."""
    activation: Literal["relu", "tanh", "gelu", "silu", "elu", "leaky-relu", "mish", "softplus"] = (
        "tanh"
    )
    """Nonlinearity of the hidden layers."""
    encoder: Code = "auto"
    """A module that reads the observation: `none`, `cnn`, `bias-transformation`, or your own as
    `file.py:Name`. `auto` is `cnn` for images, and else `none`. Its options are
    `--encoder.NAME`."""
    memory: CountOrZero = 0
    """Width of a memory in front of the hidden layers; 0 for a feed-forward policy."""
    cell: Code = "gru"
    """That memory: `gru`, `lstm`, `transformer`, or your own module as `file.py:Name`."""
    layers: Count = 2
    """A transformer's blocks."""
    heads: Count = 4
    """A transformer's attention heads. They must divide `policy.memory`."""
    window: Count | None = None
    """The steps that a transformer attends to. Default: a whole episode, or a whole trial."""
    distribution: Literal["gaussian", "beta"] = "gaussian"
    """Distribution of continuous actions. Beta spans the action box, which must be bounded."""
    spread: Literal["learned", "fixed", "state"] = "learned"
    """A Gaussian's standard deviation: a parameter, a constant, or an output of the network."""
    std: Positive = 1.0
    """A Gaussian's initial standard deviation."""
    action_scale: Positive | None = None
    """What a Gaussian's samples are multiplied by. Default: the family's scale, or half the width
    of the action box."""
    head_gain: Positive = 1.0
    """Scale of the last layer's initial weights. Small values start near a uniform policy."""
    parameter_noise: NonNegative = 0.0
    """Standard deviation of noise on the policy's parameters, drawn once per iteration."""
    tuned: bool = True
    """Use the tuned CPU kernels where they apply, instead of plain autograd."""


class Preprocess(Section):
    """What learners see. Logged returns stay raw."""

    normalize_observations: bool = False
    """Standardise observations by their running mean and variance."""
    observation_clip: Positive = 10.0
    """Bound on standardised observations."""
    normalize_rewards: bool = False
    """Divide rewards by the running root mean square of the discounted return."""
    reward_scale: Positive = 1.0
    """Factor on rewards."""
    reward_clip: NonNegative = 0.0
    """Bound on rewards after scaling; 0 for none."""


class Advantage(Section):
    """The weight that each action gets."""

    discount: Unit = 0.99
    """Discount per step."""
    weights: Literal["to-go", "episode"] = "to-go"
    """Credit an action with the rewards after it, or with its whole episode's return."""
    standardize: bool = True
    """Give each task's advantages mean 0 and variance 1."""
    per_minibatch: bool = False
    """Standardise them again in each minibatch of a base algorithm or RL2."""
    bootstrap: bool = False
    """Learn as if episodes went on past the time limit, even where it belongs to the task. With
    rewards far from 0, this spares a linear baseline the drop in an episode's last returns."""


class Baseline(Section):
    """The value estimate that advantages are measured from."""

    kind: Literal["none", "linear", "network", "head", "components"] = "linear"
    """Nothing, ridge regression, a network on the states, a head on the policy's last hidden
    layer, or one network per component of a Dict observation."""
    hidden: tuple[Count, ...] = (64, 64)
    """Widths of a baseline network's hidden layers."""
    joint: bool = False
    """Train it in the policy's loss, not by its own optimizer. A head then shares the trunk."""
    target: Literal["gae", "to-go"] = "gae"
    """What a base algorithm's or RL2's is fitted to: GAE's lambda-return, or the reward-to-go."""
    coefficient: Positive = 0.5
    """Weight of the value loss in a joint loss."""
    lr: Positive = 1e-3
    """Rate of its own Adam optimizer."""
    epochs: Count = 10
    """Passes of its own optimizer over each batch."""
    minibatches: Count = 8
    """Updates per pass."""
    weight_decay: NonNegative = 0.0
    """Weight of the squared norm of its parameters in the value loss."""
    rule: Code | None = None
    """A step rule in place of its Adam optimizer, as `file.py:name` or `module:name`."""


class Inner(Section):
    """Adaptation to one task."""

    method: str = "vpg"
    """The inner optimizer; `none` gives the multi-task baseline."""
    steps: CountOrZero = 1
    """Adaptation steps in training, each on fresh episodes."""
    lr: Positive = 0.1
    """Rate of each gradient or Adam update."""
    first_order: bool = False
    """Take the derivative of the adaptation to be the identity."""
    estimator: Literal["maml", "e_maml", "lvc", "dice"] = "maml"
    """How the meta-gradient accounts for the sampling of the adaptation episodes."""
    credit: Positive = 1.0
    """Weight of `e_maml`'s sampling term. 1 is the whole term; less trades bias for variance."""
    learn_lr: bool = False
    """Learn one rate per parameter (Meta-SGD)."""
    head_only: bool = False
    """Adapt only the last layer and the standard deviation (ANIL)."""
    std: Positive | None = None
    """With a fixed `policy.spread`, the standard deviation after a step. `policy.std` is then only
    for exploring before the first."""
    epochs: Count = 1
    """Full-batch updates per adaptation step, for the PPOs and Adam."""
    clip: Positive = 0.2
    """Ratio clip of `ppo` and `adam`."""
    kl_penalty: NonNegative = 1.0
    """Weight of the KL in `ppo-penalty`."""
    max_kl: Positive = 0.01
    """Trust region of `trpo` and `npo`."""
    damping: Positive = 1e-2
    """Multiple of the identity that `trpo` and an exact `npo` add to the curvature."""
    epsilon: Positive = 1e-8
    """Added to the denominator of `adam`. Entries of the gradient below it take smaller steps."""
    entropy: NonNegative = 0.0
    """Weight of the entropy bonus."""
    gae_lambda: Unit = 1.0
    """GAE's lambda; 1 is the return minus the baseline."""
    objective: Code | None = None
    """Your own objective, as `file.py:name` or `module:name`."""


class Outer(Section):
    """The update of the trained parameters. A base algorithm is an outer optimizer alone."""

    method: str = "trpo"
    """The outer optimizer."""
    max_kl: Positive = 0.01
    """Trust region of `trpo` and `npo`, and the target of an adaptive KL penalty."""
    kl_on: Literal["adapted", "initial"] = "adapted"
    """Measure the KL on the policy after adaptation, or before it."""
    curvature_fraction: Fraction = 0.1
    """Share of the steps that `trpo` estimates curvature from; 1 is exact."""
    cg_iterations: Count = 10
    """Conjugate-gradient iterations of `trpo`."""
    damping: NonNegative = 1e-5
    """Multiple of the identity added to the curvature."""
    backtracks: Count = 15
    """Step lengths that the line search tries."""
    backtrack_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.8
    """Factor between those lengths."""
    lbfgs_iterations: Count = 10
    """L-BFGS iterations of `npo` for each penalty weight."""
    lr: Positive = 1e-3
    """Adam's rate, or the share of the way that `reptile` moves."""
    epochs: Count = 1
    """Adam's passes over each batch."""
    minibatches: Count = 1
    """Adam's updates per pass. A meta-learner splits by whole tasks."""
    max_grad_norm: NonNegative = 0.0
    """Bound on the norm of Adam's gradients; 0 for none."""
    clip: Positive = 0.2
    """Ratio clip of `ppo`."""
    kl_penalty: NonNegative = 0.0
    """Weight of the KL in Adam's loss."""
    adapt_penalty: bool = False
    """Change that weight when the KL leaves the band around `max_kl`."""
    penalty_factor: Annotated[float, Field(gt=1)] = 2.0
    """What the weight is then multiplied or divided by."""
    penalty_tolerance: Annotated[float, Field(ge=1)] = 1.5
    """The band is `max_kl` divided and multiplied by this."""
    entropy: NonNegative = 0.0
    """Weight of the entropy bonus."""
    gae_lambda: Unit = 1.0
    """GAE's lambda; 1 is the return minus the baseline."""
    objective: Code | None = None
    """Your own objective, as `file.py:name` or `module:name`."""
    train_objective: bool = True
    """Train the parameters of an inner or outer objective that is a `torch.nn.Module`."""
    module_lr: Positive = 1e-3
    """Adam's rate for an objective's or an auxiliary loss's own parameters under `trpo` and `npo`,
    whose KL does not depend on them."""
    module_epochs: Count = 5
    """Its updates per iteration."""
    rule: Code | None = None
    """Your own step rule, as `file.py:name` or `module:name`."""
