"""RL2 (Duan et al. 2016): an on-policy update on whole trials, so that the memory adapts."""

from dataclasses import dataclass

from metarl.core.problem import Update
from metarl.core.protocols import Params
from metarl.meta.trials import TrialLearner
from metarl.methods.on_policy.learner import BatchLearner
from metarl.nets.actors import PolicyActor


@dataclass(kw_only=True)
class Rl2Learner(TrialLearner, BatchLearner):
    def learn(self, params: Params) -> Update:
        update = super().learn(params)
        return update._replace(metrics=update.metrics | self.trial_metrics(*self.collected))

    def trial_actor(self) -> PolicyActor:
        return self.actor_of(self.params)
