"""Every setting of a run. Each field's docstring is its help text."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from metarl.meta.compatibility import OFF_POLICY, InnerMethod, OnPolicyMethod, OuterMethod

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Unit = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]


class Section(BaseModel):
    """A frozen group of settings that refuses unknown names."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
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
    """Most steps to differentiate at once. Lower it to save memory."""


class Policy(Section):
    """The policy network."""

    hidden: tuple[Count, ...] = (64, 64)
    """Widths of the hidden layers."""
    activation: Literal["relu", "tanh"] = "tanh"
    """Nonlinearity of the hidden layers."""
    memory: CountOrZero = 0
    """Width of a GRU in front of the hidden layers; 0 for a feed-forward policy."""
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


class Baseline(Section):
    """The value estimate that advantages are measured from."""

    kind: Literal["none", "linear", "network", "head", "components"] = "linear"
    """Nothing, ridge regression, a network on the states, a head on the policy's last hidden
    layer, or one network per component of a Dict observation."""
    hidden: tuple[Count, ...] = (64, 64)
    """Widths of a baseline network's hidden layers."""
    joint: bool = False
    """Train it in the policy's loss, not by its own optimizer. A head then shares the trunk."""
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


class Inner(Section):
    """Adaptation to one task."""

    method: InnerMethod = "vpg"
    """The inner optimizer; `none` gives the multi-task baseline."""
    steps: CountOrZero = 1
    """Adaptation steps in training, each on fresh episodes."""
    lr: Positive = 0.1
    """Rate of each gradient or Adam update."""
    first_order: bool = False
    """Treat the adaptation as a constant shift instead of differentiating through it."""
    estimator: Literal["maml", "e_maml", "lvc", "dice"] = "maml"
    """How the meta-gradient accounts for the sampling of the adaptation episodes."""
    credit: Positive = 1.0
    """Weight of `e_maml`'s sampling term. 1 is the whole term; less trades bias for variance."""
    learn_lr: bool = False
    """Learn one rate per parameter (Meta-SGD)."""
    head_only: bool = False
    """Adapt only the last layer and the standard deviation (ANIL)."""
    epochs: Count = 1
    """Full-batch updates per adaptation step, for the PPOs and Adam."""
    clip: Positive = 0.2
    """Ratio clip of `ppo` and `adam`."""
    kl_penalty: NonNegative = 1.0
    """Weight of the KL in `ppo-penalty`."""
    max_kl: Positive = 0.01
    """Trust region of `trpo` and `npo`."""
    entropy: NonNegative = 0.0
    """Weight of the entropy bonus."""
    gae_lambda: Unit = 1.0
    """GAE's lambda; 1 is the return minus the baseline."""
    objective: str | None = None
    """Your own objective, as `file.py:name` or `module:name`."""


class Outer(Section):
    """The update of the trained parameters. A base algorithm is an outer optimizer alone."""

    method: OuterMethod = "trpo"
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
    objective: str | None = None
    """Your own objective, as `file.py:name` or `module:name`."""
    rule: str | None = None
    """Your own step rule, as `file.py:name` or `module:name`."""


class OffPolicy(Section):
    """The update of DDPG, TD3, SAC and TOP. Actions, noise and entropy are in [-1, 1] units."""

    critic_hidden: tuple[Count, ...] = (256, 256)
    """Widths of the critics' hidden layers."""
    actor_lr: Positive = 3e-4
    """Adam's rate for the actor and the temperature."""
    critic_lr: Positive = 3e-4
    """Adam's rate for the critics."""
    tau: Fraction = 0.005
    """Share of the way that target networks move at each of their updates."""
    actor_interval: Count = 1
    """Critic updates per actor update."""
    target_interval: Count = 1
    """Critic updates per target update."""
    exploration: Literal["gaussian", "ou"] = "gaussian"
    """A deterministic actor's noise: independent, or Ornstein-Uhlenbeck."""
    exploration_std: NonNegative = 0.1
    """Its standard deviation."""
    target_noise: NonNegative = 0.0
    """Standard deviation of the noise on a deterministic actor's target actions."""
    target_noise_clip: Positive = 0.5
    """Bound on that noise."""
    actor_follows: Literal["first", "min"] = "first"
    """Which of TD3's critics the actor climbs."""
    temperature: Positive = 1.0
    """SAC's initial weight on entropy."""
    tune_temperature: bool = True
    """Steer that weight toward the target entropy."""
    target_entropy: float | None = None
    """Default: minus the number of action columns."""
    quantiles: Count = 50
    """Outputs of each of TOP's critics."""
    huber: Positive = 1.0
    """Threshold of TOP's quantile Huber loss."""
    optimism: float | None = None
    """A fixed multiple of the critics' spread for TOP. Default: a bandit picks -1 or 0."""
    bandit_rate: Positive = 0.1
    """That bandit's learning rate."""
    bandit_decay: Unit = 0.9
    """Factor on an arm's weight each time it is credited."""


class Replay(Section):
    """The memory of DDPG, TD3, SAC and TOP."""

    capacity: Count = 1_000_000
    """Transitions kept, for each task where tasks have their own."""
    batch: Count = 256
    """Transitions per update."""
    warmup: CountOrZero = 5000
    """Steps of uniformly random actions before the first update. Base algorithms only."""
    updates_per_step: Positive = 1.0
    """Updates per environment step. Base algorithms only."""
    updates: Count = 50
    """Updates per adaptation step, or per iteration as the outer method."""
    save: bool = True
    """Keep it in checkpoints. Without it a resumed run refills it, and so differs."""


class Dnc(Section):
    """Divide-and-Conquer. Its optimizers take their options from `outer`."""

    partition: str = "start"
    """`start` or `task` for k-means over start states or tasks' numbers; or your own function of
    (task, first observation), as `file.py:name` or `module:name`."""
    contexts: Count = 4
    """Clusters of k-means, each with a local policy."""
    starts: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """Starts that are drawn and divided."""
    local: OnPolicyMethod = "npo"
    """The locals' optimizer."""
    central: OnPolicyMethod = "npo"
    """The centre's optimizer."""
    central_share: Positive = 1.0
    """The centre's own batch, as a multiple of what the locals collect together."""
    coupling: NonNegative = 0.02
    """Weight of the symmetric KL between locals; 0 is the unconstrained ablation."""
    period: Count = 50
    """Iterations between full distillations, which reset the locals."""
    epochs: Count = 30
    """Adam's passes in a full distillation. Other iterations make one."""
    minibatches: Count = 8
    """Updates per pass."""
    lr: Positive = 1e-3
    """Adam's rate in distillation."""


class Gmps(Section):
    """Imitation as the outer step. Its Adam updates take their options from `outer`."""

    experts: Annotated[tuple[str, ...], Field(min_length=1)] = ("ppo",)
    """A base algorithm to train one expert per task with; or run folders that hold experts; or a
    demonstrations file, `.npz`."""
    expert_options: tuple[str, ...] = ()
    """Settings of the experts' training, such as `iterations=20 policy.hidden=32,32`."""
    episodes: Count = 10
    """Episodes that each expert demonstrates."""
    batch: Count = 1000
    """Demonstrated steps per task that an iteration draws."""
    loss: Literal["squared", "likelihood"] = "squared"
    """Squared error of a Gaussian's mean, or negative log-likelihood, which other policies use."""
    ratios: Literal["step", "episode"] = "step"
    """Importance-weight the support by each step's ratio, or by each episode's."""
    query_episodes: Count = 2
    """Episodes of each adapted policy, for the log and for relabelling."""
    relabel: bool = False
    """Have the experts label the adapted policies' states too (DAgger)."""
    capacity: Count = 50_000
    """Labelled steps kept per task."""
    rl_after: CountOrZero = 0
    """Make every iteration after this one MAML-TRPO's; 0 for none."""
    rl_every: CountOrZero = 0
    """Make each iteration that is a multiple of this MAML-TRPO's; 0 for none."""


class Eval(Section):
    """Few-shot evaluation on held-out tasks."""

    every: CountOrZero = 0
    """Also evaluate every this many iterations; 0 for only at the end."""
    final: bool = True
    """Evaluate when training ends."""
    steps: CountOrZero = 3
    """Adaptation steps."""
    tasks: Count = 40
    """Test tasks."""
    episodes: Count = 20
    """Episodes per task and step."""
    deterministic: bool = False
    """Score continuous actions without their noise. Adaptation still gets noisy episodes."""
    rate_decay: Positive = 0.5
    """Each adaptation step is this multiple of the one before; 1 keeps the training rate."""
    rate_floor: Unit = 0.0
    """The multiple never falls below this; 0.5 halves the rate once, as the MAML paper does."""


class Checkpoint(Section):
    """Saving."""

    every: Count = 10
    """Iterations between checkpoints. One is also written at the end and on Ctrl-C."""


class Wandb(Section):
    """Weights & Biases. Off unless a project is named."""

    project: str | None = None
    """Project to log to."""
    entity: str | None = None
    """User or team that owns the project."""
    group: str | None = None
    """Group of the run."""
    name: str | None = None
    """Name of the run. Default: the run folder's."""
    mode: Literal["online", "offline"] | None = None
    """Offline keeps the data in the run folder for `wandb sync`. Default: W&B's own setting."""


class Settings(Section):
    """Everything that determines a run."""

    algorithm: str
    """The algorithm's name."""
    tasks: str
    """A family's name, a Gymnasium id, `file.py:Name` or `module:Name`."""
    seed: CountOrZero = 0
    """The root of every random stream."""
    iterations: Count = 100
    """Iterations to train for."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where networks run."""
    tensorboard: bool = False
    """Also log to TensorBoard, in the run folder."""
    batch: Batch = Batch()
    policy: Policy = Policy()
    preprocess: Preprocess = Preprocess()
    advantage: Advantage = Advantage()
    baseline: Baseline = Baseline()
    inner: Inner = Inner()
    outer: Outer = Outer()
    off_policy: OffPolicy = OffPolicy()
    replay: Replay = Replay()
    dnc: Dnc = Dnc()
    gmps: Gmps = Gmps()
    eval: Eval = Eval()
    checkpoint: Checkpoint = Checkpoint()
    wandb: Wandb = Wandb()

    @property
    def off_policy_method(self) -> str | None:
        """The one of the two methods that learns from replay, if either does."""
        return next((m for m in (self.inner.method, self.outer.method) if m in OFF_POLICY), None)
