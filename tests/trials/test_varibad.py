"""VariBAD's loss against a plain loop, and what its policy and its belief may see."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

import frozen
import metarl
import tiny
from frozen import assert_close
from metarl.core.schedule import Schedule
from metarl.core.seeds import Seed
from metarl.methods.samplers import build_sampler
from metarl.methods.varibad.elbo import kl
from metarl.run.checkpoint import Checkpoint
from metarl_envs.grid import Gridworld

SMALL = {
    "batch": {"tasks": 4, "episodes": 2},
    "policy": {"memory": 4, "head_gain": 1.0},
    "baseline": {"kind": "network", "joint": True},
    "preprocess.normalize_observations": True,
    "method": {"latent": 2, "decoder_hidden": [5], "state_embedding": 3, "updates": 1},
    "method.action_embedding": 2,
    "method.reward_embedding": 2,
}
BOTH = {"method": {"state_decoder": True, "state_weight": 0.7, "kl_weight": 0.3}}
TABLE = {"method": {"reward_decoder": "table", "reward_loss": "bernoulli"}, "batch.horizon": 4}


def frozen_vae(source, *layers):
    """Return the VAE, float64 parameters and three trials."""
    learner = tiny.Trial("varibad", source, SMALL, *layers).train(1).learner
    batch = learner.replay.sample(3, frozen.rng(1), torch.device("cpu"))
    batch = batch._replace(observations=batch.observations.double())
    return learner.vae, 0.5 * frozen.normal(1, learner.vae.networks.size), batch


def plain_loss(vae, params, batch):
    """One trial, one prefix and one target at a time, with torch's own distributions."""
    own, encoder, total = vae.networks.split(params), vae.belief, 0
    parts, noise = encoder.split(own["belief"]), frozen.normal(3, batch.mask.size(2) + 1, 2)
    for trial, (seen, mask) in enumerate(zip(batch.observations[0], batch.mask[0], strict=True)):
        steps = [encoder.feedback.split(seen[t][None, None]) for t in range(mask.sum() + 1)]
        memory, before = torch.zeros(1, 1, 4).double(), Normal(0.0, 1.0)
        for t, step in enumerate(steps):
            if t:
                evidence = torch.cat([step.reached, step.action, step.reward], 2)
                memory = encoder.memory(parts["memory"], evidence, memory)[1]
            mean, log_variance = encoder.head(parts["head"], memory).chunk(2, 2)
            belief = Normal(mean, log_variance.exp().sqrt())
            total, before = total + vae.kl_weight * kl_divergence(belief, before).sum(), belief
            latent = belief.mean + belief.stddev * noise[trial, t]
            for i, result in enumerate(steps[1:]):
                state, reward = steps[i].observation, batch.rewards[0, trial, i]
                if vae.states is not None:
                    x, y = result.reached.flatten().long()
                    chance = vae.reward_decoder(own["reward"], latent)[0, 0, 5 * x + y].sigmoid()
                    total -= (chance if reward == 1 else 1 - chance).log()
                    continue
                inputs = torch.cat([latent, result.reached, state, result.action], 2)
                total += (vae.reward_decoder(own["reward"], inputs) - reward).square().sum()
                change = vae.state_decoder(
                    own["state"], torch.cat([latent, state, result.action], 2)
                )
                total += 0.7 * (state + change - result.reached).square().sum()
    return total / 3


class Near(Gridworld):
    """A random walk soon finds this goal."""

    def sample_tasks(self, count, rng):
        return [(0, 1)] * count


@pytest.mark.parametrize(("source", "options"), [(tiny.Drift, BOTH), (Near, TABLE)])
def test_the_loss_and_its_gradient_are_those_of_a_plain_loop(source, options):
    vae, params, batch = frozen_vae(source, options)
    assert len(batch.rewards.unique()) > 1
    params.requires_grad_()
    ours, plain = vae.loss(params, batch, frozen.rng())[0], plain_loss(vae, params, batch)
    assert_close(ours, plain)
    assert_close(*(torch.autograd.grad(loss, params)[0] for loss in (ours, plain)))


def test_the_kl_has_its_worked_value():
    belief, other = frozen.tensor([1, 4.0]), frozen.tensor([3, 1.0])
    belief[1], other[1] = belief[1].log(), other[1].log()
    assert_close(kl(belief, other), 0.5 * (4 + 4 - 1 - 1.3862943611198906))


def test_padding_does_not_reach_the_loss():
    vae, params, batch = frozen_vae(tiny.Drift, BOTH)
    real = torch.nn.functional.pad(batch.mask, (1, 0), value=True).unsqueeze(3)
    assert not real.all()
    littered = batch._replace(observations=batch.observations.where(real, 1e6))
    for chosen in (vae, replace(vae, prefixes=6, targets=5)):
        assert_close(*(chosen.loss(params, x, frozen.rng())[0] for x in (batch, littered)))


def test_a_subsample_draws_each_target_alike():
    vae, params, batch = frozen_vae(Near, TABLE)
    params[:, -vae.reward_decoder.size : -25] = 0  # the prediction no longer depends on the latent

    def error(vae, seed):
        return vae.loss(params, batch, frozen.rng(seed))[1]["reward"].item()

    some = torch.tensor([error(replace(vae, prefixes=3, targets=4), seed) for seed in range(200)])
    assert some.std() > 0
    assert some.mean().item() / (3 * 4) == pytest.approx(error(vae, 0) / (9 * 8), rel=0.03)


@pytest.mark.parametrize("cell", ["gru", "lstm", "transformer"])
def test_the_update_sees_the_beliefs_that_the_actor_had(cell):
    learner = tiny.Trial("varibad", tiny.Drift, SMALL, {"policy.cell": cell}).train(2).learner
    raw, _ = learner.collect_batch(learner.params)
    rollouts = learner.preprocess(raw).pooled()
    replayed = learner.policy(learner.params, rollouts).log_prob(rollouts.actions)
    torch.testing.assert_close(replayed * rollouts.mask, rollouts.log_prob)
    beliefs = raw.observations[:, 0, :, 3:]
    assert beliefs[:, 0].eq(beliefs[0, 0]).all()  # the prior, whatever the first observation
    assert len(beliefs[:, 1].unique(dim=0)) > 1


def test_the_policy_s_loss_does_not_train_the_belief():
    slow, fast = (
        tiny.Trial("varibad", tiny.Drift, SMALL, {"outer.lr": lr}).train(1).learner
        for lr in (1e-4, 1e-1)
    )
    assert slow.state["vae"].equal(fast.state["vae"])
    assert not slow.params.allclose(fast.params)


def test_the_drawn_beliefs_are_those_of_the_training_pass():
    trial = tiny.Trial("varibad", Near, SMALL, TABLE).train(2)
    learner, sampler = trial.learner, build_sampler(trial.settings, Near())
    method, drawn, seen = learner.few_shot(Schedule()), [], [torch.zeros(11)]
    state = method.start(range(1))
    for index in range(2):
        episode = sampler.collect(method.actor(state), [(0, 1)], Seed(index).split(1), 1)
        drawn.append(method.beliefs(state, episode)[0])
        state = method.update(state, episode)
        choices = torch.nn.functional.one_hot(episode.actions[0, 0, :, 0].long(), 5)
        unread, reward = torch.zeros(4, 3), episode.rewards[0].T
        seen += torch.cat([unread, reward, choices, episode.next_observations[0, 0]], 1)
    row = learner.state["vae"]
    beliefs = learner.vae.belief.along(learner.trial_actor().params, torch.stack(seen)[None, None])
    noise = torch.as_tensor(Seed(0).rng().standard_normal((200, 2))).float()
    expected = learner.vae.expected_rewards(row, beliefs[0], noise)[0]
    torch.testing.assert_close(torch.cat(drawn), torch.cat([expected[:5], expected[4:]]))


def test_render_shades_the_cells(tmp_path, monkeypatch):
    small = {"iterations": 1, "batch.tasks": 2, "eval.final": False, "progress": False}
    run, shaded = metarl.train("varibad", "gridworld", out=tmp_path / "run", **small), []
    monkeypatch.setattr("metarl_envs.grid.draw_cells", lambda axes, values: shaded.append(values))
    assert metarl.render(run.path, tasks=1).stat().st_size
    assert [values.shape for values in shaded] == [(5, 5)] * 7
    assert len({values.tobytes() for values in shaded}) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method.reward_decoder": "none"}, "nothing trains the belief"),
        ({"method.reward_decoder": "table"}, "does not list its states"),
        ({"policy.cell": "transformer", "policy.heads": 5}, "must divide"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(metarl.UsageError, match=message):
        metarl.train("varibad", "navigation", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_init_takes_the_belief_over_or_refuses(tmp_path):
    def train(name, **more):
        small = {"batch.tasks": 2, "eval.final": False, "progress": False}
        return metarl.train("varibad", "gridworld", out=tmp_path / name, **small | more)

    def vae(run):
        return Checkpoint.load(run.path / "checkpoint.pt").learner["step"]["vae"]

    first = train("first", iterations=1)
    assert vae(train("same", iterations=0, init=str(first.path), seed=1)).equal(vae(first))
    with pytest.raises(metarl.UsageError, match="its own belief"):
        train("other", iterations=0, init=str(first.path), method={"state_decoder": True})
    assert not (tmp_path / "other").exists()


def test_beliefs_end_with_the_first_episode_where_others_are_longer():
    class Ending(Near):
        def step(self, actions, active):
            outcome = super().step(actions, active)
            return outcome._replace(terminated=np.arange(active.shape[1])[None] == 0 * active)

    trial = tiny.Trial("varibad", Ending, SMALL, TABLE)
    method, sampler = trial.learner.few_shot(Schedule()), build_sampler(trial.settings, Ending())
    state = method.start(range(1))
    episodes = sampler.collect(method.actor(state), [(0, 1)], Seed(0).split(1), 2)
    assert episodes.mask.sum(2).tolist() == [[1, 4]]
    assert method.beliefs(state, episodes).shape == (1, 2, 25)


def test_the_bernoulli_loss_warns_of_rewards_that_it_cannot_tell_apart():
    bernoulli = {"method.reward_loss": "bernoulli", "batch.horizon": 3}
    with pytest.warns(UserWarning, match="all on one side of 0"):
        tiny.Trial("varibad", "dense-point", SMALL, bernoulli).train(1)
