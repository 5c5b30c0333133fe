"""`info["action_mask"]`, from the environment to the gradient and the exported policy."""

import itertools
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import metarl
import reporting
import small_runs
import tiny
from metarl import extend
from metarl.algorithms.problems import PolicyProblem
from metarl.core.rollouts import Rollouts
from metarl.core.seeds import Seed
from metarl.losses.surrogates import ratio_surrogate, with_entropy
from metarl.meta.adaptation import GradientAdaptation
from metarl.meta.problem import MetaProblem
from metarl.nets.actors import PolicyActor
from metarl.nets.heads import CategoricalHead, GaussianHead, ProductHead
from metarl.nets.mlp import MLP
from metarl.nets.policies import NetworkPolicy
from metarl.sampling.driver import Driver
from metarl.sampling.episodes import EpisodeSampler
from metarl.sampling.masks import ActionMasks
from metarl.tasks.families import open_family
from metarl.tools.diagnosis import diagnose
from reporting import Doors, train

POLICY = NetworkPolicy(MLP((2, 3, 4), "tanh"), CategoricalHead(4))


def weights(seed):
    return torch.tensor(np.random.default_rng(seed).normal(0, 0.7, (1, POLICY.size)))


def collected(params, seed=0):
    """Two tasks' episodes of unequal lengths, in float64, with random advantages."""
    sampler = EpisodeSampler(Driver(open_family(Doors, Seed(0))))
    raw = sampler.collect(PolicyActor(POLICY, params), [0.5, 2.5], Seed(seed).split(2), 3)
    rollouts = raw.map(lambda x: x.double() if x.is_floating_point() else x)
    assert rollouts.illegal.any()
    assert not rollouts.mask.all()
    advantages = torch.tensor(np.random.default_rng(seed).normal(size=raw.mask.shape))
    return rollouts.replace(advantages=advantages * raw.mask)


def plain(row, rollouts, task):
    """Yield each step, a softmax over its legal actions alone, and the action's place in it."""
    for at in rollouts.mask[task].nonzero().tolist():
        at = (task, *at)
        legal = (~rollouts.illegal[at]).nonzero().flatten()
        logits = POLICY.body(row[None], rollouts.observations[at][None, None])[0, 0]
        place = torch.tensor(legal.tolist().index(rollouts.actions[at].item()))
        yield at, torch.distributions.Categorical(logits=logits[legal]), place


def plain_loss(row, rollouts, task):
    terms = [
        (pi.log_prob(a) - rollouts.log_prob[at]).exp() * rollouts.advantages[at]
        + 0.1 * pi.entropy()
        for at, pi, a in plain(row, rollouts, task)
    ]
    return -torch.stack(terms).mean()


def test_log_probabilities_entropy_and_kl_are_those_of_the_legal_actions_alone():
    old, new = weights(0), weights(1)
    rollouts = collected(old)
    pi = POLICY(new.repeat(2, 1), rollouts)
    kl = POLICY.unpack(rollouts.behaviour).kl(pi)
    for task in range(2):
        pairs = zip(plain(old[0], rollouts, task), plain(new[0], rollouts, task), strict=True)
        for (at, p, action), (_, q, _) in pairs:
            found = [rollouts.log_prob, pi.log_prob(rollouts.actions), pi.entropy(), kl]
            wanted = [p.log_prob(action), q.log_prob(action), q.entropy()]
            wanted.append(torch.distributions.kl_divergence(p, q))
            torch.testing.assert_close([x[at] for x in found], wanted)


def test_the_meta_gradient_and_the_curvature_equal_a_plain_reference():
    theta, objective = weights(0), with_entropy(ratio_surrogate, 0.1)
    support, inner = collected(theta), GradientAdaptation(POLICY, objective, 0.5)
    query = collected(inner(theta.repeat(2, 1), support), seed=1)
    problem = MetaProblem(PolicyProblem(query, POLICY, objective), [support], inner)

    def adapted(row, task):
        loss = plain_loss(row, support, task)
        return row - 0.5 * torch.autograd.grad(loss, row, create_graph=True)[0]

    row = theta[0].clone().requires_grad_()
    loss = sum(plain_loss(adapted(row, task), query, task) for task in range(2)) / 2
    torch.testing.assert_close(problem.gradient(theta)[1][0], torch.autograd.grad(loss, row)[0])

    def kl(task):
        phi = adapted(row, task)
        pairs = zip(plain(phi.detach(), query, task), plain(phi, query, task), strict=True)
        gaps = [torch.distributions.kl_divergence(p[1], q[1]) for p, q in pairs]
        return torch.stack(gaps).mean()

    vector = weights(2)
    (slope,) = torch.autograd.grad((kl(0) + kl(1)) / 2, row, create_graph=True)
    product = problem.curvature(theta, 1.0, np.random.default_rng(0))(vector)
    torch.testing.assert_close(product[0], torch.autograd.grad(slope @ vector[0], row)[0])


def test_sampling_follows_the_legal_probabilities_even_at_the_ends_of_the_noise():
    noise = torch.special.ndtri((torch.arange(2000) + 0.5) / 2000)
    noise[0], noise[-1] = -9, 9
    seen, illegal = torch.ones(1, 2000, 2), torch.tensor([1, 0, 0, 1]).bool().repeat(1, 2000, 1)
    actor = PolicyActor(POLICY, weights(0).float())
    shares = actor(seen, noise.view(1, -1, 1), None, illegal).actions.flatten().long().bincount()
    free = actor(seen, noise.view(1, -1, 1), None).behaviour[0, 0, 1:3].softmax(0)
    assert (shares[0], len(shares)) == (0, 3)
    torch.testing.assert_close(shares[1:] / 2000, free, atol=2e-3, rtol=0)


def test_each_part_of_a_mixed_action_gets_its_own_flags():
    head = ProductHead([CategoricalHead(2), GaussianHead(1, "fixed"), CategoricalHead(3)])
    outputs, illegal = torch.tensor([[5.0, 0, 0.3, 1, 9, 2]]), torch.tensor([[1, 0, 0, 1, 0]]) > 0
    assert head.mode(head.masked(outputs, illegal))[0].tolist() == pytest.approx([1, 0.3, 2])


def int8(*values):
    return np.array(values, np.int8)


MIXED = spaces.Dict(a=spaces.Box(-1, 1), b=spaces.Discrete(3, start=-1), c=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.MultiDiscrete([2, 3], start=[4, 0]), (int8(0, 1), int8(1, 0, 1))),
        (spaces.MultiDiscrete([[2], [2]]), ((int8(0, 1),), (int8(1, 1),))),
        (spaces.MultiBinary(3), int8(0, 1, 2)),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), (None, int8(1, 1, 0))),
    ],
)
def test_masks_allow_what_gymnasium_samples_with_them(space, mask):
    masks, actions = ActionMasks(space), Driver(tiny_family(space)).actions
    space.seed(0)
    sampled = {tuple(np.ravel(space.sample(mask=mask))) for _ in range(100)}
    ranges = [range(int(a), int(b) + 1) for a, b in zip(actions.low, actions.high, strict=True)]
    illegal = ~masks.read(mask, "mask")
    assert sampled == {
        x for x in itertools.product(*ranges) if not masks.forbids(illegal, np.array(x))
    }


def tiny_family(space):
    return type("Spaced", (tiny.Drift,), {"action_space": space})()


def test_a_multi_discrete_mask_may_be_flat_and_a_box_has_none():
    flat = ActionMasks(spaces.MultiDiscrete([2, 3])).read([0, 1, 1, 0, 1], "mask")
    mixed = ActionMasks(MIXED).read({"a": None, "b": [0, 1, 1], "c": [0, 1]}, "mask")
    assert [flat.tolist(), mixed.tolist()] == [[0, 1, 1, 0, 1], [0, 1, 1, 0, 1]]


@pytest.mark.parametrize("kind", reporting.mostly_exhaustive(reporting.DISCRETE, "rl2"))
def test_no_method_opens_a_locked_door_and_ratios_start_at_one(kind, tmp_path):
    run = train(kind, tmp_path, Doors, **{"eval.deterministic": kind in ("ppo", "rl2")})
    assert len(metarl.evaluate(run, steps=1).returns) == 2
    assert np.isfinite(list(run.metrics[-1].values())).all()
    assert run.metrics[-1].get("kl/before", 0) < 1e-6
    assert run.metrics[-1].get("policy/entropy", 0) < np.log(3)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        ("maml-trpo", {"workers": 2}),
        ("maml-trpo", {"workers": 2, "worker.update": True}),
        ("e-maml", {}),
        ("fomaml", {}),
        ("meta-dnc", small_runs._DIVIDED),
        ("maml", {"inner": "dnc", "outer": "reptile"}),
        ("maml", {"inner": "trpo", "outer": "trpo", "inner.first_order": True}),
        ("ppo", {"workers": 2, "batch.segment": 7, "baseline.kind": "head"}),
        ("rl2", {"workers": 2, "rl2.prediction": 1.0}),
    ],
)
def test_other_paths_keep_to_the_mask(algorithm, changes, tmp_path, tiny_settings):
    settings = tiny_settings | {"eval.final": True, "eval.deterministic": True} | changes
    run = metarl.train(algorithm, Doors, out=tmp_path, progress=False, **settings)
    assert np.isfinite(list(run.metrics[-1].values())).all()
    assert run.metrics[-1].get("kl/before", 0) < 1e-6


@pytest.mark.exhaustive
def test_the_tuned_kernels_give_the_plain_update(tmp_path):
    sizes = {"policy.hidden": [64, 64], "batch.episodes": 200, "iterations": 1}
    tuned, usual = (
        train("maml-trpo", tmp_path / str(x), Doors, **sizes | {"policy.tuned": x})
        for x in (True, False)
    )
    assert tuned.metrics[0]["kl/after"] > 0
    torch.testing.assert_close(reporting.params(tuned), reporting.params(usual), atol=1e-3, rtol=0)


class OneDoor(Doors):
    def info(self):
        self.unlocked = np.eye(4, dtype=np.int8)[self.np_random.integers(4)]
        return {"action_mask": self.unlocked}


def test_gmps_imitates_under_the_mask_and_resumes(tmp_path):
    """One legal action leaves nothing to learn, unless a label or the loss lacks the mask."""
    run = metarl.resume(train("gmps", tmp_path, OneDoor, iterations=1), 2, progress=False)
    assert [line["imitation/before"] for line in run.metrics] == [0, 0]


def test_a_demonstrations_file_may_hold_masks(tmp_path):
    arrays = {"tasks": [0.5, 1.5], "observations": np.ones((2, 1, 3, 2))}
    arrays |= {"action_masks": np.tile([0, 1, 0, 0], (2, 1, 3, 1))}
    shown = {"gmps.relabel": False, "gmps.expert_options": []}
    for door in (2, 3):
        np.savez(tmp_path / f"{door}.npz", actions=np.full((2, 1, 3), door), **arrays)
    run = train("gmps", tmp_path / "a", Doors, **shown, **{"gmps.experts": [tmp_path / "2.npz"]})
    assert run.metrics[0]["imitation/before"] == 0
    with pytest.raises(metarl.UsageError, match="`action_masks` rules out"):
        train("gmps", tmp_path / "b", Doors, **shown, **{"gmps.experts": [tmp_path / "3.npz"]})


@pytest.mark.parametrize("follows", [True, False])
def test_taxi_takes_no_illegal_action_unless_masks_are_off(follows, tmp_path):
    illegal = []

    class Counting(gymnasium.Wrapper):
        def step(self, action):
            illegal.append(not self.unwrapped.action_mask(self.unwrapped.s)[action])
            return super().step(action)

    def taxi():
        return Counting(gymnasium.make("Taxi-v4"))

    train("ppo", tmp_path, taxi, **{"simulator.action_mask": follows, "eval.final": True})
    assert len(illegal) > 40
    assert any(illegal) != follows


def test_masks_that_allow_everything_change_no_bit(tmp_path):
    class Open(Doors):
        def info(self):
            self.unlocked = np.ones(4, bool)
            return {"action_mask": self.unlocked}

    on, off = (
        train("promp", tmp_path / str(x), Open, **{"simulator.action_mask": x})
        for x in (True, False)
    )
    assert reporting.params(on).equal(reporting.params(off))


def giving(mask, from_step=0):
    class Faulty(Doors):
        def reset(self, **options):
            self.time = 0
            return super().reset(**options)

        def info(self):
            self.unlocked, self.time, self.left = np.ones(4), self.time + 1, 9
            return {"action_mask": mask if self.time > from_step else self.unlocked}

    return Faulty


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([0, 0, 0, 0], "allows no action"),
        ([1, 1, 1], r"shape \(3,\), not \(4,\)"),
        ([0, 1, 2, 3], "only 0 and 1"),
    ],
)
def test_a_faulty_mask_is_named(mask, message, tmp_path):
    with pytest.raises(metarl.UsageError, match=message):
        train("maml-trpo", tmp_path / "first", giving(mask))
    assert not (tmp_path / "first").exists()
    with pytest.raises(metarl.RunError, match=message):
        train("maml-trpo", tmp_path / "later", giving(mask, 3))
    train("maml-trpo", tmp_path / "off", giving(mask), **{"simulator.action_mask": False})


def test_check_plays_only_legal_actions():
    assert [x.text for x in diagnose(Doors, 10) if x.verdict == "wrong"] == []


def test_a_family_gives_masks_for_its_whole_batch():
    class Masked(tiny.Drift):
        action_space, horizon = spaces.Discrete(4), 3
        observation_space = Doors.observation_space

        def open(self, slots, episodes):
            self.shape = slots, episodes

        def reset(self, slots, tasks, rngs):
            return np.zeros((*self.shape, 2))

        def step(self, actions, active):
            return metarl.Outcome(np.zeros((*self.shape, 2)), actions[..., 0], ~active)

        def legal_action_mask(self):
            return np.eye(4, dtype=bool)[np.arange(6).reshape(self.shape) % 4]

    sampler, actor = EpisodeSampler(Driver(Masked())), PolicyActor(POLICY, weights(0).float())
    rollouts = sampler.collect(actor, [0, 0], Seed(0).split(2), 3)
    assert rollouts.rewards.mean(2).tolist() == [[0, 1, 2], [3, 0, 1]]


class Blind:
    """A user's actor that always opens the first door."""

    def blank_memory(self, tasks, episodes):
        return None

    def __call__(self, observations, noise, memory):
        return extend.Decision(noise * 0, noise, None)


class Careless(Blind):
    def __call__(self, observations, noise, memory, illegal=None):
        return super().__call__(observations, noise, memory)


@pytest.mark.parametrize(("actor", "message"), [(Blind, "takes no mask"), (Careless, "rules out")])
def test_an_actor_cannot_pass_over_the_mask(actor, message):
    sampler = EpisodeSampler(Driver(open_family(Doors, Seed(0))))
    with pytest.raises((metarl.UsageError, metarl.RunError), match=message):
        sampler.collect(actor(), [0.5], [Seed(0)], 8)


def episode_of(policy, seed, **options):
    env = Doors()
    env.set_task(0.5)
    observation, info = env.reset(seed=seed)
    episode = {"observations": [observation], "actions": [], "rewards": [], "terminated": True}
    episode["action_masks"], reward, over = [info["action_mask"]], None, False
    policy.reset()
    while not over:
        action = policy.act(observation, reward, action_mask=info["action_mask"], **options)
        observation, reward, over, _, info = env.step(action)
        news = (observation, action, reward, info["action_mask"])
        for key, x in zip(
            ("observations", "actions", "rewards", "action_masks"), news, strict=True
        ):
            episode[key].append(x)
    return episode


@pytest.mark.parametrize("kind", ["maml-trpo", "recurrent", "rl2"])
def test_a_policy_and_its_export_take_the_mask(kind, tmp_path):
    policy = train(kind, tmp_path, Doors).policy()
    with warnings.catch_warnings(action="error"):
        policy = policy.adapt_from([episode_of(policy, seed) for seed in range(3)])
        module = policy.export(action_mask=True)
    for seed in range(5):
        episode = episode_of(policy, seed, deterministic=True)
        memory, reward = torch.zeros(module.memory_size), 0.0
        for t, action in enumerate(episode["actions"]):
            seen = torch.tensor(episode["observations"][t]).float()
            mask = torch.tensor(episode["action_masks"][t])
            if kind == "maml-trpo":
                found = module(seen, mask)
            else:
                more = [torch.tensor(reward)] * (kind == "rl2")
                found, memory = module(seen, memory, *more, mask)
            assert found.item() == action
            reward = episode["rewards"][t]


def test_own_episodes_are_recorded_with_their_masks(tmp_path, monkeypatch):
    policy = train("maml-trpo", tmp_path, Doors).policy()
    episodes, seen = [episode_of(policy, seed) for seed in range(3)], []
    method = type(policy._origin.method)
    monkeypatch.setattr(method, "update", lambda _, state, rollouts: seen.append(rollouts) or state)
    policy.adapt_from(episodes)
    (rollouts,) = seen
    masks = torch.tensor(np.concatenate([one["action_masks"][:-1] for one in episodes])) > 0
    assert isinstance(rollouts, Rollouts)
    assert rollouts.illegal[rollouts.mask].equal(~masks)
    assert (rollouts.behaviour[rollouts.mask].exp() > 0).equal(masks)


def test_a_policy_says_when_its_mask_is_missing_or_wrong(tmp_path):
    policy = train("maml-trpo", tmp_path, Doors).policy()
    episode = episode_of(policy, 0)
    bare = {key: x for key, x in episode.items() if key != "action_masks"}
    fresh = metarl.load(tmp_path).policy()
    for call in (lambda: fresh.act([0, 0]), policy.export, lambda: policy.adapt_from([bare])):
        with pytest.warns(UserWarning, match="trained with the environment's action masks"):
            call()
    for mask, message in [([0] * 4, "allows no action"), ([1], "does not fit")]:
        with pytest.raises(metarl.UsageError, match=message):
            policy.act([0, 0], action_mask=mask)
    opposite = [1 - mask for mask in episode["action_masks"]]
    with pytest.raises(metarl.UsageError, match="is ruled out"):
        policy.adapt_from([episode | {"action_masks": opposite}])
    with pytest.raises(metarl.UsageError, match="Only some"):
        policy.adapt_from([episode, bare])


def test_a_users_actor_exports_with_the_mask():
    from metarl.algorithms.export import export

    class Mine(PolicyActor):
        pass

    actor, driver = Mine(POLICY, weights(0).float()), Driver(open_family(Doors, Seed(0)))
    module = export(actor, None, driver.actions, Doors.observation_space, 4)
    assert module(torch.zeros(4, 2), torch.eye(4)).flatten().tolist() == [1, 2, 3, 4]


class Paid(Doors):
    """One step, in one state, that pays the number of the door. The second is locked."""

    def reset(self, **options):
        return np.ones(2), {"action_mask": [1, 0, 1, 1]}

    def step(self, action):
        return np.ones(2), float(action), True, False, {}


def test_evaluation_without_noise_takes_the_likeliest_legal_action():
    from metarl.run.few_shot import Evaluator

    # The second door is locked. Of the others the fourth is likeliest, and the third the median.
    params = torch.zeros(1, POLICY.size)
    params[0, -4:] = torch.tensor([0.3, 5.0, 0.3, 0.4]).log()

    class Fixed:
        start, actor = (lambda *_: None), (lambda *_: PolicyActor(POLICY, params))

    sampler = EpisodeSampler(Driver(open_family(Paid, Seed(0))))
    greedy, noisy = (Evaluator(sampler, Seed(0), 0, 2, 20, 1000, x)(Fixed()) for x in (True, False))
    assert greedy.task_returns == [[4, 4]]
    assert 2 < noisy.returns[0] < 3.5
    Fixed.actor = lambda *_: Careless()
    with pytest.raises(metarl.UsageError, match="has no `mode"):
        Evaluator(sampler, Seed(0), 0, 2, 20, 1000, True)(Fixed())
