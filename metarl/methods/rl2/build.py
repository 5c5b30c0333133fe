"""From a kit to RL2."""

from collections.abc import Callable

from metarl.algorithms.values import ValueFunction
from metarl.methods.kit import Kit
from metarl.methods.on_policy.build import on_policy_arguments
from metarl.methods.rl2.baseline import RecurrentValue
from metarl.methods.rl2.learner import Rl2Learner
from metarl.methods.rl2.options import Rl2Options
from metarl.methods.rl2.prediction import RewardPrediction
from metarl.nets.critics import ValueNetwork
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.episodes import EpisodeBatches


def build(kit: Kit, policy: Callable[[Kit], NetworkPolicy]) -> Rl2Learner:
    options = kit.own(Rl2Options)
    feedback = kit.use_trials(pairs=options.pairs)
    kit.policy = policy(kit)
    if strength := options.prediction:
        slopes = kit.mlp(kit.features.hidden, (), feedback.acted)
        actions = kit.sampler.driver.actions
        kit.add_loss("prediction", RewardPrediction(slopes, feedback, actions, strength))
    return _learner(kit)


def build_plain(kit: Kit) -> Rl2Learner:
    """The network baseline reads the trial through a memory of its own."""
    kit.use_trials()
    if (options := kit.settings.baseline).kind == "network":
        encoder = kit.encoder()
        memory = kit.memory(kit.observed if encoder is None else encoder.outputs(kit.observed))
        network = RecurrentValue(encoder, memory, kit.mlp(memory.outputs, options.hidden, 1))
        kit.value = ValueFunction(
            ValueNetwork((network,)),
            weight_decay=options.weight_decay,
            has_kl=not options.joint and bool(options.rule),
            recurrent=True,
        )
    return _learner(kit)


def _learner(kit: Kit) -> Rl2Learner:
    trials = EpisodeBatches(kit.sampler, kit.settings.batch.tasks, 1)
    return Rl2Learner(**on_policy_arguments(kit), collector=trials)
