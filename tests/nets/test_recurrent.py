"""The GRU against `torch.nn.GRUCell`."""

import torch

import frozen
from frozen import assert_close
from metarl.nets.recurrent import GRU

CELL = GRU(inputs=3, units=4)
CELLS = [torch.nn.GRUCell(3, 4).double().requires_grad_(False) for _ in range(2)]
PARAMS = torch.stack(
    [
        torch.cat([c.weight_ih.T.flatten(), c.bias_ih, c.weight_hh.T.flatten(), c.bias_hh])
        for c in CELLS
    ]
)
INPUTS, MEMORY = frozen.normal(2, 5, 6, 3), frozen.normal(2, 5, 4, seed=1)


def test_each_member_steps_as_its_own_cell():
    expected = [cell(INPUTS[i, :, 0], MEMORY[i]) for i, cell in enumerate(CELLS)]
    assert_close(CELL(PARAMS, INPUTS[:, :, 0], MEMORY)[0], torch.stack(expected))
    assert CELL.init(frozen.rng()).shape == (CELL.size,) == PARAMS[0].shape


def test_unrolling_carries_memory_and_clears_it_where_an_episode_starts():
    starts = frozen.normal(2, 5, 6, seed=2) > 0.7
    actual = CELL.unroll(PARAMS, INPUTS, MEMORY, starts)
    for member, cell in enumerate(CELLS):
        memory = MEMORY[member].clone()
        for t in range(6):
            memory[starts[member, :, t]] = 0
            memory = cell(INPUTS[member, :, t], memory)
            assert_close(actual[member, :, t], memory)


def test_a_span_starts_units_that_keep_their_state():
    def kept(cell):
        params = cell.init(frozen.rng()).unsqueeze(0)
        return cell(params, torch.zeros(1, 1, 3), torch.ones(1, 1, 200))[0].mean()

    assert kept(GRU(3, 200)) < 0.6 < 0.9 < kept(GRU(3, 200, span=100))
