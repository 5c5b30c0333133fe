"""The replay of whole trials."""

import numpy as np
import pytest
import torch

import frozen
from metarl.sampling.trial_replay import TrialReplay

CPU = torch.device("cpu")


def trials(*lengths, first=0, **more):
    """Each observation and reward is 100 times its trial's number, plus its time."""
    plain = frozen.episodes([[n] for n in lengths])
    numbers = 100.0 * (first + torch.arange(len(lengths))).view(-1, 1, 1) + plain.time
    seen = {"observations": numbers[..., None], "next_observations": numbers[..., None] + 1}
    made = plain.replace(rewards=numbers, terminated=plain.last, **seen, **more)
    return frozen.cast(made, torch.float32)


def test_sequences_are_whole_trials_with_their_last_observation():
    replay = TrialReplay(100)
    replay.add(trials(2, 4))
    batch = replay.sample(20, frozen.rng(), CPU)
    assert {*map(tuple, batch.observations[0, ..., 0].tolist())} == {
        (0, 1, 2, 0, 0),
        (100, 101, 102, 103, 104),
    }
    assert batch.rewards.equal(batch.observations[:, :, :-1, 0] * batch.mask)
    assert batch.terminated.sum(2).eq(1).all()
    assert (batch.terminated.argmax(2) + 1).equal(batch.mask.sum(2))
    assert batch.illegal is None


def test_windows_stay_inside_a_trial_and_cover_its_ends():
    replay = TrialReplay(100)
    replay.add(trials(40, 3))
    batch = replay.sample(8000, frozen.rng(), CPU, window=8)
    assert batch.observations[..., 0].diff()[batch.mask].eq(1).all()
    assert batch.mask.sum(2).max() == 8
    drawn = np.bincount(batch.rewards[batch.mask].long())
    assert np.flatnonzero(drawn).tolist() == [*range(40), 100, 101, 102]
    assert drawn[:40].min() > 0.5 * drawn[20]


@pytest.mark.parametrize("best", [0.0, 1.0])
@pytest.mark.parametrize("window", [0, 1, 4, 24])
def test_a_step_is_drawn_as_often_whether_or_not_its_trial_ends_there(window, best):
    """Otherwise the critics would see too many endings, or too few."""
    replay = TrialReplay(100)
    replay.add(trials(1))  # the only one below the average
    replay.add(trials(6, 30).replace(rewards=torch.eye(1, 30).expand(2, 1, 30)))
    batch = replay.sample(20_000, frozen.rng(), CPU, window, best)
    drawn = np.bincount(batch.observations[:, :, :-1, 0][batch.mask].long())
    assert drawn[5] / drawn[105] == pytest.approx(1, abs=0.15)


def test_the_oldest_trials_go_and_a_saved_replay_draws_the_same():
    replay, copy = TrialReplay(7), TrialReplay(7)
    replay.add(trials(3, 3))
    replay.add(trials(4, first=2))
    copy.load_state_dict(replay.state_dict())
    own, same = (x.sample(30, frozen.rng(), CPU).rewards for x in (replay, copy))
    assert (len(replay), len(copy), set(own[0, :, 0].tolist())) == (7, 7, {100, 200})
    assert own.equal(same)


def test_a_mask_may_come_with_only_some_batches():
    replay = TrialReplay(100)
    replay.add(trials(2))
    replay.add(trials(2, first=1, illegal=torch.tensor([True, False]).expand(1, 1, 2, 2)))
    replay.add(trials(2, first=2))
    batch = replay.sample(30, frozen.rng(), CPU)
    assert batch.illegal[0, :, 0, 0].equal(batch.rewards[0, :, 0] == 100)


def test_the_last_state_rules_out_what_the_trial_never_allowed():
    illegal = torch.tensor([[1, 1, 0], [1, 0, 1], [0, 0, 0]]).bool().expand(2, 1, 3, 3)
    replay = TrialReplay(100)
    replay.add(trials(2, 3, illegal=illegal))
    batch = replay.sample(30, frozen.rng(), CPU)
    short = batch.mask[0].sum(1) == 2
    assert batch.illegal[0, short, 2].unique(dim=0).tolist() == [[True, False, False]]
    assert batch.illegal[0, ~short, 3].unique(dim=0).tolist() == [[False, False, False]]


def test_a_share_of_the_draws_can_be_kept_for_the_trials_above_average():
    replay = TrialReplay(8)
    replay.add(trials(2, first=9))  # it goes, and must not raise the average
    replay.sample(4, frozen.rng(), CPU, best=0.5)
    replay.add(trials(2, 2, 2, 2))
    firsts = replay.sample(200, frozen.rng(), CPU, best=0.75).rewards[0, :, 0].tolist()
    assert (set(firsts[:150]), set(firsts[150:])) == ({200, 300}, {0, 100, 200, 300})
