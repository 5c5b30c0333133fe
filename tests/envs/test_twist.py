import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from metarl.core.seeds import Seed
from metarl.tasks.families import open_family
from metarl_envs.twist import Twist

rng = np.random.default_rng


class WithoutJitter(Twist):
    def start(self, episodes, rng):
        return np.zeros((episodes, 2))


def started(family, angles, episodes=1):
    family.open(len(angles), episodes)
    slots = np.arange(len(angles))
    return family.reset(slots, angles, [rng(slot) for slot in slots])


def push(family, action, active):
    active = np.array(active)[:, None]
    return family.step(np.tile(action, (len(active), 1, 1)), active)


def test_starts_near_its_angle_which_stays_in_view():
    family = open_family("twist", Seed(0))
    first = started(family, [0.0, np.pi / 2], episodes=200)
    assert family.observation_space.contains(first[0, 0])
    assert_allclose(first[..., 2:], np.repeat([[[1, 0]], [[0, 1]]], 200, 1), atol=1e-12)
    assert 0.045 < np.abs(first[..., :2] - first[..., 2:]).max() <= 0.05


def test_angles_cover_the_circle():
    counts, _ = np.histogram(Twist().sample_tasks(2000, rng(0)), 4, (-np.pi, np.pi))
    assert_allclose(counts, 500, rtol=0.15)


def test_a_push_is_turned_by_three_times_the_angle():
    family, root = WithoutJitter(), np.sqrt(3) / 2
    anchors = started(family, [0.0, np.pi / 2, np.pi / 6])[:, 0, 2:]
    outcome = push(family, [1.0, 0.5], [True] * 3)
    places = np.array([[1.1, 0.05], [0.05, 0.9], [root - 0.05, 0.6]])
    assert_allclose(outcome.observations[:, 0], np.hstack([places, anchors]))
    assert_allclose(outcome.rewards[:, 0], -np.hypot(*places.T))


def test_twist_9_turns_a_push_by_nine_times_the_angle():
    family = open_family("twist-9", Seed(0))
    first = started(family, [np.pi / 18, np.pi / 9])[:, 0, :2]
    after = push(family, [1.0, 0.0], [True] * 2).observations[:, 0, :2]
    assert_allclose(after - first, [[0, 0.1], [-0.1, 0]], atol=1e-12)


def test_undoing_the_turn_reaches_the_origin_in_ten_steps_without_ending():
    family, angle = WithoutJitter(), 2.0
    started(family, [angle])
    outcomes = [push(family, [-np.cos(2 * angle), np.sin(2 * angle)], [True]) for _ in range(10)]
    assert_allclose([o.rewards.item() for o in outcomes], np.linspace(-0.9, 0, 10), atol=1e-12)
    assert not any(outcome.terminated.any() for outcome in outcomes)


def test_resetting_or_stepping_one_slot_leaves_the_other():
    family = WithoutJitter()
    first = started(family, [0.0, 1.0])
    assert_array_equal(push(family, [1.0, 0.0], [True, False]).observations[1], first[1])
    family.reset(np.array([1]), [np.pi / 2], [rng(0)])
    after = push(family, [1.0, 0.0], [True, True]).observations[:, 0]
    assert_allclose(after, [[1.2, 0, 1, 0], [0, 0.9, 0, 1]], atol=1e-12)
