"""The ring of transitions."""

import io
import itertools
from collections import deque

import numpy as np
import pytest
import torch

from frozen import rng
from metarl.sampling.replay import Replay


def add(replay, numbers, real=None):
    """Add transitions whose fields are a number plus 0, 0.125, 0.25 and so on."""
    numbers = np.array(numbers, float)[..., None]
    fields = [np.repeat(numbers + k / 8, width, 2) for k, width in enumerate(replay.widths)]
    replay.add(fields, None if real is None else np.array(real, bool))
    return replay


def draw(replay, size=300):
    return replay.sample(size, rng(), torch.device("cpu"))


def held(replay):
    return [member.unique().tolist() for member in draw(replay).observations]


def test_a_draw_keeps_the_fields_of_each_transition_together():
    drawn = draw(add(Replay(2, 9, 3, 2), [range(5), range(10, 15)]), 7)
    assert [field.shape for field in drawn] == [(2, 7, width) for width in (3, 2, 1, 3, 1)]
    for k, field in enumerate(drawn):
        assert (field == drawn.observations[..., :1] + k / 8).all()


def test_draws_are_uniform_over_what_was_added():
    replay = Replay(1, 100, 1, 1)
    replay.rows[:] = np.nan
    _, counts = draw(add(replay, [range(4)]), 4000).observations.unique(return_counts=True)
    assert counts.tolist() == pytest.approx([1000] * 4, rel=0.1)


@pytest.mark.parametrize("capacity", [1, 4, 7])
def test_each_member_keeps_its_newest_real_steps(capacity):
    replay, draws, counter = Replay(3, capacity, 1, 1), rng(), itertools.count()
    queues = [deque(maxlen=capacity) for _ in range(3)]
    for length in (1, 3, 2, 20, 5, 1, 4):
        numbers = [list(itertools.islice(counter, length)) for _ in queues]
        real = (draws.random((3, length)) < 0.6) | (len(replay) == 0)
        add(replay, numbers, real)
        for queue, own, mask in zip(queues, numbers, real, strict=True):
            queue.extend(itertools.compress(own, mask))
        assert held(replay) == [list(queue) for queue in queues]
        assert len(replay) == min(map(len, queues))


@pytest.mark.parametrize("capacity", [2, 5, 6, 8, 30])
@pytest.mark.parametrize("added", [0, 5, 6, 8, 15])
def test_resizing_keeps_the_newest_and_then_overwrites_the_oldest(added, capacity):
    replay = Replay(1, 6, 1, 1)
    for number in range(added):
        add(replay, [[number]])
    replay.resize(capacity)
    expected = deque(range(added)[-6:], maxlen=capacity)
    assert (replay.capacity, len(replay)) == (capacity, len(expected))
    for number in range(added, added + 4):
        expected.append(number)
        assert held(add(replay, [[number]])) == [list(expected)]


def test_saving_takes_no_copy_and_writes_only_the_filled_rows():
    replay, file = add(Replay(2, 100_000, 3, 2), [range(10), range(10)]), io.BytesIO()
    state = replay.state_dict()
    torch.save(state, file)
    assert [np.shares_memory(rows.numpy(), replay.rows) for rows in state["rows"]] == [True] * 2
    assert file.tell() < 5000
