"""The learner of recurrent TD3 and SAC."""

from collections.abc import Mapping
from dataclasses import dataclass

from metarl.algorithms.agent import Agent
from metarl.core.problem import Update
from metarl.core.protocols import Actor, Params
from metarl.meta.trials import TrialLearner
from metarl.methods.recurrent.networks import SquashedActor
from metarl.methods.recurrent.update import RecurrentUpdate
from metarl.sampling.episodes import EpisodeBatches
from metarl.sampling.trial_replay import TrialReplay


@dataclass(kw_only=True)
class RecurrentLearner(TrialLearner):
    """An iteration adds a batch of trials to the replay, and then takes `updates` updates."""

    update: RecurrentUpdate
    collector: EpisodeBatches
    replay: TrialReplay
    warmup: int
    updates: int
    batch: int
    window: int
    best_share: float

    def learn(self, params: Params) -> Update:
        agent = Agent(**self.state)
        with self.sampling():
            actor = self._actor(params, uniform=self.env_steps < self.warmup)
            trials, _ = self.collector.collect(actor, self.stream("sampling"))
        self.replay.add(trials)
        self.accept(trials)
        metrics = self.trial_metrics(trials) | {"replay/size": len(self.replay)}
        if self.env_steps + trials.steps < self.warmup:
            return Update(params, self.state, metrics)

        rng, preprocess = self.stream("update").rng(), self.preprocess
        for _ in range(self.updates):
            raw = self.replay.sample(self.batch, rng, params.device, self.window, self.best_share)
            batch = raw._replace(
                observations=preprocess.normalize(raw.observations),
                rewards=preprocess.scale(raw.rewards),
            )
            agent, found = self.update(agent, batch, rng)
        metrics |= {
            "updates": agent.updates,
            "loss/critic": found.critic_loss.item(),
            "loss/actor": found.actor_loss.item(),
            "critic/value": found.value.item(),
        }
        if self.update.core.actions.soft:
            metrics["policy/entropy"] = found.entropy.item()
            metrics["policy/temperature"] = self.update.core.alpha(agent).item()
        return Update(agent.actor, agent._asdict(), metrics)

    def trial_actor(self) -> Actor:
        return self._actor(self.params)

    def replays(self) -> Mapping[str, TrialReplay]:
        return {"replay": self.replay}

    def _actor(self, params: Params, uniform: bool = False) -> Actor:
        """A discrete actor needs no warm-up of its own, since it starts out close to uniform."""
        network, actions = self.actor_of(params), self.update.core.actions
        return network if self.policy.head.choices else SquashedActor(network, actions, uniform)
