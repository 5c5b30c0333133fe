"""All that the author of a method imports. docs/extending.md explains each name.

A name is imported on first use, so a file that only declares a method does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metarl.algorithms.actor_critic import ActorCritic
    from metarl.algorithms.advantages import Advantages
    from metarl.algorithms.agent import Agent
    from metarl.algorithms.fine_tuning import Adapter, FineTuning
    from metarl.algorithms.learner import FineTuner, PolicyLearner
    from metarl.algorithms.sac import SquashedActions
    from metarl.algorithms.td3 import DeterministicActions, ExpectedReturns
    from metarl.algorithms.values import ValueFunction
    from metarl.algorithms.weights import Trained
    from metarl.config.section import Count, CountOrZero, Fraction, NonNegative, Positive, Unit
    from metarl.core.errors import RunError, UsageError
    from metarl.core.masked import masked_mean, masked_sum
    from metarl.core.problem import Problem, Step, StepState, Update
    from metarl.core.protocols import (
        Actor,
        Decision,
        Distribution,
        FewShot,
        Learner,
        Metrics,
        Params,
    )
    from metarl.core.rollouts import Rollouts
    from metarl.core.schedule import Schedule
    from metarl.core.seeds import Seed
    from metarl.core.spaces import Choice, action_parts
    from metarl.core.tasks import Family
    from metarl.core.transitions import Transitions
    from metarl.meta.adaptation import GradientAdaptation
    from metarl.meta.learner import MetaLearner
    from metarl.meta.trials import MemoryAdaptation, TrialLearner
    from metarl.methods.component import Need, Options
    from metarl.methods.kit import Kit
    from metarl.methods.maml.build import maml_arguments
    from metarl.methods.maml.learner import MamlLearner
    from metarl.methods.memory import Sizes
    from metarl.methods.method import Method
    from metarl.methods.on_policy.build import on_policy_arguments
    from metarl.methods.on_policy.learner import BatchLearner
    from metarl.methods.optimizer import InnerOptimizer, OuterOptimizer
    from metarl.methods.schema import Settings
    from metarl.methods.trials import TrialMethod
    from metarl.nets.actors import PolicyActor
    from metarl.nets.critics import ActionValues, ValueNetwork
    from metarl.nets.distributions import Categorical, Gaussian
    from metarl.nets.embedded import EmbeddedMemory
    from metarl.nets.encoder import Encoder
    from metarl.nets.flat import FlatObservation
    from metarl.nets.memory import Memory, unroll_from_zero
    from metarl.nets.mlp import MLP
    from metarl.nets.network import Layout, Network, NetworkGroup, columns_where
    from metarl.nets.policies import Features, NetworkPolicy
    from metarl.run.callbacks import Callback
    from metarl.sampling.episodes import EpisodeBatches
    from metarl.sampling.replay import Replay
    from metarl.sampling.trial_replay import Sequences, TrialReplay
    from metarl.sampling.trials import Feedback
    from metarl.steps.epochs import Epochs, adam
    from metarl.steps.trust_region import TrustRegion

_HOMES = {
    "algorithms.actor_critic": "ActorCritic",
    "algorithms.advantages": "Advantages",
    "algorithms.agent": "Agent",
    "algorithms.fine_tuning": "Adapter FineTuning",
    "algorithms.learner": "FineTuner PolicyLearner",
    "algorithms.sac": "SquashedActions",
    "algorithms.td3": "DeterministicActions ExpectedReturns",
    "algorithms.values": "ValueFunction",
    "algorithms.weights": "Trained",
    "config.section": "Count CountOrZero Fraction NonNegative Positive Unit",
    "core.errors": "RunError UsageError",
    "core.masked": "masked_mean masked_sum",
    "core.problem": "Problem Step StepState Update",
    "core.protocols": "Actor Decision Distribution FewShot Learner Metrics Params",
    "core.rollouts": "Rollouts",
    "core.schedule": "Schedule",
    "core.seeds": "Seed",
    "core.spaces": "Choice action_parts",
    "core.tasks": "Family",
    "core.transitions": "Transitions",
    "meta.adaptation": "GradientAdaptation",
    "meta.learner": "MetaLearner",
    "meta.trials": "MemoryAdaptation TrialLearner",
    "methods.component": "Need Options",
    "methods.kit": "Kit",
    "methods.maml.build": "maml_arguments",
    "methods.maml.learner": "MamlLearner",
    "methods.memory": "Sizes",
    "methods.method": "Method",
    "methods.on_policy.build": "on_policy_arguments",
    "methods.on_policy.learner": "BatchLearner",
    "methods.optimizer": "InnerOptimizer OuterOptimizer",
    "methods.schema": "Settings",
    "methods.trials": "TrialMethod",
    "nets.actors": "PolicyActor",
    "nets.critics": "ActionValues ValueNetwork",
    "nets.distributions": "Categorical Gaussian",
    "nets.embedded": "EmbeddedMemory",
    "nets.encoder": "Encoder",
    "nets.flat": "FlatObservation",
    "nets.memory": "Memory unroll_from_zero",
    "nets.mlp": "MLP",
    "nets.network": "Layout Network NetworkGroup columns_where",
    "nets.policies": "Features NetworkPolicy",
    "run.callbacks": "Callback",
    "sampling.episodes": "EpisodeBatches",
    "sampling.replay": "Replay",
    "sampling.trial_replay": "Sequences TrialReplay",
    "sampling.trials": "Feedback",
    "steps.epochs": "Epochs adam",
    "steps.trust_region": "TrustRegion",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = [
    "MLP",
    "ActionValues",
    "Actor",
    "ActorCritic",
    "Adapter",
    "Advantages",
    "Agent",
    "BatchLearner",
    "Callback",
    "Categorical",
    "Choice",
    "Count",
    "CountOrZero",
    "Decision",
    "DeterministicActions",
    "Distribution",
    "EmbeddedMemory",
    "Encoder",
    "EpisodeBatches",
    "Epochs",
    "ExpectedReturns",
    "Family",
    "Features",
    "Feedback",
    "FewShot",
    "FineTuner",
    "FineTuning",
    "FlatObservation",
    "Fraction",
    "Gaussian",
    "GradientAdaptation",
    "InnerOptimizer",
    "Kit",
    "Layout",
    "Learner",
    "MamlLearner",
    "Memory",
    "MemoryAdaptation",
    "MetaLearner",
    "Method",
    "Metrics",
    "Need",
    "Network",
    "NetworkGroup",
    "NetworkPolicy",
    "NonNegative",
    "Options",
    "OuterOptimizer",
    "Params",
    "PolicyActor",
    "PolicyLearner",
    "Positive",
    "Problem",
    "Replay",
    "Rollouts",
    "RunError",
    "Schedule",
    "Seed",
    "Sequences",
    "Settings",
    "Sizes",
    "SquashedActions",
    "Step",
    "StepState",
    "Trained",
    "Transitions",
    "TrialLearner",
    "TrialMethod",
    "TrialReplay",
    "TrustRegion",
    "Unit",
    "Update",
    "UsageError",
    "ValueFunction",
    "ValueNetwork",
    "action_parts",
    "adam",
    "columns_where",
    "maml_arguments",
    "masked_mean",
    "masked_sum",
    "on_policy_arguments",
    "unroll_from_zero",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"metarl.{_MODULES[name]}"), name)
    if name not in (classes := _method_classes()):
        raise AttributeError(f"module 'metarl.extend' has no attribute {name!r}")
    return classes[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_method_classes()])


def _method_classes() -> dict[str, type]:
    """Each built-in method is here under its class's name, such as `MamlTrpo` or `Rl2`."""
    from metarl.methods.registry import METHODS

    return {method.__name__: method for method in METHODS.values()}
