"""From a kit to recurrent TD3 and SAC."""

import math
from typing import Any

import torch
from torch import Tensor

from metarl.algorithms.actor_critic import ActorCritic
from metarl.algorithms.agent import Agent
from metarl.algorithms.sac import SquashedActions
from metarl.algorithms.td3 import DeterministicActions, ExpectedReturns
from metarl.methods.kit import Kit
from metarl.methods.off_policy.options import OffPolicyOptions, ReplayOptions
from metarl.methods.recurrent.learner import RecurrentLearner
from metarl.methods.recurrent.networks import RecurrentCritics
from metarl.methods.recurrent.options import RecurrentOptions
from metarl.methods.recurrent.update import RecurrentUpdate, usual_entropy
from metarl.nets.critics import ActionValues
from metarl.nets.embedded import EmbeddedMemory
from metarl.nets.network import Layout, columns_where
from metarl.sampling.episodes import EpisodeBatches
from metarl.sampling.trial_replay import TrialReplay


def build(kit: Kit, options: RecurrentOptions, soft: bool) -> RecurrentLearner:
    feedback = kit.use_trials(time_limits=True)
    shared, replay = kit.own(OffPolicyOptions), kit.own(ReplayOptions)

    def memory(inputs: int) -> EmbeddedMemory:
        parts = {
            "state": (inputs - feedback.width, options.state_embedding),
            "reward": (2, options.reward_embedding),
            "action": (feedback.acted, options.action_embedding),
        }
        return EmbeddedMemory(parts, kit.memory)

    policy = kit.policy = kit.build_policy(bypass=True, stochastic=soft, memory=memory)
    own, choices = memory(kit.features.encoder), policy.head.choices
    inputs = own.outputs + policy.bypass + (0 if choices else policy.head.columns)
    head = kit.mlp(inputs, shared.critic_hidden, choices or 1)
    critics = RecurrentCritics(kit.encoder(), own, head, policy.bypass)
    kit.layouts["critic"] = critics.layout

    actor, critic = kit.policy_params, critics.init(kit.rng).unsqueeze(0).to(kit.device)
    rates, share = None, options.memory_rate
    if share < 1:
        rates = _rates(policy.layout, share).to(actor), _rates(critics.layout, share).to(actor)
    core = ActorCritic(
        policy=policy,
        critics=ActionValues(head, 2),
        returns=ExpectedReturns(),
        discount=kit.settings.advantage.discount,
        tau=shared.tau,
        actor_lr=kit.learning_rate("off_policy.actor_lr", shared.actor_lr),
        critic_lr=kit.learning_rate("off_policy.critic_lr", shared.critic_lr),
        actor_interval=shared.actor_interval,
        target_interval=shared.target_interval,
        **(_soft(kit, shared) if soft else _deterministic(shared)),
    )
    if core.target_entropy is None:
        kit.not_inherited.add("log_temperature")
    by_default = soft and shared.tune_temperature and shared.target_entropy is None
    log_alpha = actor.new_full((1, 1), math.log(core.temperature))
    return RecurrentLearner(
        **kit.learner_arguments(),
        params=actor,
        state=Agent.fresh(actor, critic, log_alpha, actor.new_zeros(1))._asdict(),
        update=RecurrentUpdate(core, critics, rates, by_default),
        collector=EpisodeBatches(kit.sampler, kit.settings.batch.tasks, 1),
        replay=TrialReplay(replay.capacity),
        save_replay=replay.save,
        warmup=replay.warmup,
        updates=replay.updates,
        batch=replay.batch,
        window=options.window,
        best_share=options.best_share,
    )


def _soft(kit: Kit, options: OffPolicyOptions) -> dict[str, Any]:
    found = {"actions": SquashedActions(), "temperature": options.temperature}
    if not options.tune_temperature:
        weight = kit.entropy_weight("off_policy.temperature", options.temperature)
        return found | {"falling_temperature": weight}
    entropy, head = options.target_entropy, kit.policy.head
    usual = usual_entropy(head.columns, head.choices)
    return found | {"target_entropy": usual if entropy is None else entropy}


def _deterministic(options: OffPolicyOptions) -> dict[str, Any]:
    clip = options.target_noise_clip if options.target_noise else 0.0
    return {
        "actions": DeterministicActions(options.exploration_std, False, options.target_noise, clip),
        "first_critic": options.actor_follows == "first",
    }


def _rates(layout: Layout, share: float) -> Tensor:
    """Return `[size]`: `share` for the memory's parameters, and 1 for the rest."""
    return torch.where(columns_where(layout, lambda name: name.startswith("memory.")), share, 1.0)
