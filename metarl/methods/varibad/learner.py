"""VariBAD (Zintgraf et al. 2020): PPO on the belief, and then updates of the belief from replay."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import SupportsFloat

import torch
from torch import Tensor

from metarl.algorithms.weights import Trained
from metarl.core.errors import RunError, UsageError
from metarl.core.problem import Update
from metarl.core.protocols import Params
from metarl.core.rollouts import Rollouts
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.meta.trials import MemoryAdaptation, TrialLearner
from metarl.methods.on_policy.learner import BatchLearner
from metarl.methods.varibad.belief import BeliefActor
from metarl.methods.varibad.elbo import SequentialVae
from metarl.sampling.trial_replay import TrialReplay
from metarl.steps.epochs import adam

_DRAWS = 200
"""Of the latent, for a picture of the belief."""


@dataclass(kw_only=True)
class VaribadLearner(TrialLearner, BatchLearner):
    """The row holds the policy and its baseline, and `state["vae"]` the belief and the decoders."""

    vae: SequentialVae
    replay: TrialReplay
    lr: SupportsFloat
    updates: int
    batch: int

    def learn(self, params: Params) -> Update:
        update = super().learn(params)
        metrics = update.metrics | self.trial_metrics(*self.collected)
        vae, moments = self.state["vae"], self.state.get("vae_moments", {})
        rng = self.stream("belief").rng()
        for _ in range(self.updates):
            vae = vae.detach().requires_grad_()
            loss, terms = self.vae.loss(vae, self.replay.sample(self.batch, rng, vae.device), rng)
            (gradient,) = torch.autograd.grad(loss, vae)
            vae, moments = adam(vae.detach(), gradient, moments, self.lr)
        if not vae.isfinite().all():
            raise RunError("The belief's update diverged. Lower --method.lr.")
        metrics |= {f"belief/{name}": value.item() for name, value in terms.items()}
        return Update(update.params, {**update.state, "vae": vae, "vae_moments": moments}, metrics)

    @torch.no_grad()
    def collect_batch(self, params: Params) -> tuple[Rollouts, list[float]]:
        """Return trials whose observations are what the policy read, with constant beliefs."""
        actor = self._actor(params)
        trials, returns = self.collector.collect(actor, self.stream("sampling"))
        self.replay.add(trials)
        if self.vae.bernoulli and self.vae.reward_decoder is not None:
            _warn_of_one_label(trials.rewards[trials.mask])
        assert trials.next_observations is not None
        seen = torch.cat([trials.observations[:, :, :1], trials.next_observations], 2)
        beliefs = self.vae.belief.along(actor.params, seen.transpose(0, 1)).transpose(0, 1)
        inputs = actor.policy_inputs(trials.observations, beliefs[:, :, :-1])
        inputs = inputs.where(trials.mask.unsqueeze(3), 0.0)
        return trials.replace(observations=inputs, next_observations=None, memory=None), returns

    def trial_actor(self) -> BeliefActor:
        return self._actor(self.params)

    def few_shot(self, schedule: Schedule) -> MemoryAdaptation:
        plain = super().few_shot(schedule)
        if self.vae.states is None:
            return plain
        return WithBeliefs(**vars(plain), vae=self.vae, params=self.state["vae"])

    def start_from(self, trained: Trained) -> None:
        if not trained.same_networks:
            raise UsageError(
                "For init: the trained policy only understands its own belief, whose networks "
                "these settings and tasks change. Give this run the same --method options."
            )
        super().start_from(trained)

    def replays(self) -> Mapping[str, TrialReplay]:
        return {"replay": self.replay}

    def _actor(self, params: Params) -> BeliefActor:
        own = self.vae.networks.split(self.state["vae"])["belief"]
        return BeliefActor(self.vae.belief, own, self.actor_of(params))


def _warn_of_one_label(rewards: Tensor) -> None:
    lowest, highest = rewards.aminmax()
    if lowest < highest and (lowest > 0) == (highest > 0):
        warnings.warn(
            "The Bernoulli loss predicts whether a reward is above 0. A batch's rewards differ but "
            "are all on one side of 0, so they teach the belief nothing. Unless the agent has yet "
            "to find a reward, use --method.reward-loss squared.",
            stacklevel=1,
        )


@dataclass(frozen=True, kw_only=True)
class WithBeliefs(MemoryAdaptation):
    """It can also tell what it expects each of the family's states to pay."""

    vae: SequentialVae
    params: Params

    @torch.no_grad()
    def beliefs(self, state: Tensor, rollouts: Rollouts) -> Tensor:
        """Return `[task, time + 1, state]`, before each step of the first episode and after it."""
        first, actor = rollouts.episodes(torch.arange(1, device=state.device)), self.actor(state)
        assert first.next_observations is not None
        seen = torch.cat([first.observations[:, :, :1], first.next_observations], 2).unbind(2)
        found, states = [], [state, *self.states(state, first)]
        for observations, memory in zip(seen[: len(states)], states, strict=True):
            hidden, _, feedback = actor.split(memory)
            found.append(self.network.belief(torch.cat([observations, feedback], -1), hidden)[0])
        beliefs = torch.cat(found, 1)
        noise = Seed(0).rng().standard_normal((_DRAWS, beliefs.size(2) // 2))
        return self.vae.expected_rewards(self.params, beliefs, torch.as_tensor(noise).to(beliefs))
