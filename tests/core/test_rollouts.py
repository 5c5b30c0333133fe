"""Selecting, packing and sampling the record of experience."""

import pytest
import torch

import frozen
from frozen import assert_close, tensor
from metarl.core.rollouts import MIN_SAMPLE

LENGTHS = [[2, 5, 1], [3, 1, 2]]


def steps(rollouts, task):
    """Each real step as a tuple, to show that its fields stay together."""
    columns = frozen.steps_of(rollouts, task, "observations", "actions", "rewards", "time")
    return [tuple(row) for row in torch.column_stack(columns).tolist()]


def test_padding_is_zeroed_on_construction():
    rollouts = frozen.episodes([[1, 3]], rewards=torch.full((1, 2, 3), torch.nan))
    assert rollouts.rewards[0, 0, 1:].tolist() == [0, 0]
    assert not rollouts.observations[~rollouts.mask].any()
    assert rollouts.steps == 4


def test_returns_are_undiscounted_means_over_episodes():
    rollouts = frozen.episodes(LENGTHS, rewards=torch.ones(2, 3, 5))
    assert_close(rollouts.mean_returns(), [8 / 3, 2])


def test_an_episode_succeeds_if_any_step_does():
    flags = torch.tensor([[[0, 1, 1, 0], [0, 0, 0, 0]]]).bool()
    assert_close(frozen.episodes([[4, 4]], success=flags).success_rates(), [0.5])
    assert frozen.episodes([[4, 4]]).success_rates() is None


def test_replace_leaves_the_original_and_refuses_unknown_fields():
    rollouts = frozen.episodes([[1]], rewards=tensor([[[1]]]))
    assert rollouts.replace(rewards=tensor([[[2]]])).rewards.item() == 2
    assert rollouts.rewards.item() == 1
    with pytest.raises(TypeError, match="reward"):
        rollouts.replace(reward=None)


def test_selecting_tasks_and_rows_and_pooling():
    rollouts = frozen.episodes(LENGTHS)
    assert steps(rollouts.tasks(torch.tensor([1])), 0) == steps(rollouts, 1)
    assert steps(rollouts.episodes(torch.tensor([1])), 0) == steps(rollouts, 0)[2:7]
    assert steps(rollouts.pooled(), 0) == steps(rollouts, 0) + steps(rollouts, 1)


@pytest.mark.parametrize("lengths", [LENGTHS, [[4, 4], [4, 4]]])
def test_packing_keeps_each_task_s_steps_and_trims_padding(lengths):
    rollouts = frozen.episodes(lengths)
    packed = rollouts.packed()
    assert packed.mask.shape == (2, 8, 1)
    assert [steps(packed, task) for task in (0, 1)] == [steps(rollouts, task) for task in (0, 1)]


def test_packing_leaves_a_recurrent_policy_s_rows_alone():
    rollouts = frozen.episodes(LENGTHS, memory=torch.ones(2, 3, 1, 4))
    assert rollouts.packed() is rollouts


@pytest.mark.parametrize(("fraction", "wanted"), [(0.5, 200), (0.01, MIN_SAMPLE), (1.0, 400)])
def test_a_sample_holds_distinct_real_steps_of_its_own_task(fraction, wanted):
    rollouts = frozen.episodes([[2, 6] * 50, [1] * 100])
    sample = rollouts.sample(fraction, frozen.rng())
    for task, size in enumerate([wanted, 100]):
        drawn = steps(sample, task)
        assert len(set(drawn)) == len(drawn) == size
        assert set(drawn) <= set(steps(rollouts, task))


def test_every_step_is_as_likely_to_be_sampled():
    rollouts = frozen.episodes([[2, 6] * 50], rewards=tensor(range(600)).view(1, 100, 6))
    rng = frozen.rng()
    drawn = torch.cat([rollouts.sample(0.5, rng).rewards.flatten() for _ in range(200)])
    shares = drawn.long().bincount(minlength=600)[rollouts.mask.flatten()] / 200
    assert (shares - 0.5).abs().max() < 0.16


def test_a_sample_of_whole_rows_takes_that_share_of_them():
    rollouts = frozen.episodes([[4] * 100])
    sample = rollouts.sample(0.5, frozen.rng(), whole_rows=True)
    assert sample.time.tolist() == [[[0, 1, 2, 3]] * 50]
    assert len(set(steps(sample, 0))) == 200
