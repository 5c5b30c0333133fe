"""Adam's kernel gets its arrays in any shape, order and precision that torch broadcasts."""

import pytest
import torch

import frozen
from metarl.steps.epochs import adam

PARAMS, GRADIENTS = frozen.normal(3, 40).float(), frozen.normal(3, 3, 40, seed=1).float()


@pytest.mark.parametrize(
    ("params", "gradients"),
    [
        (PARAMS.T.contiguous().T, GRADIENTS),
        (PARAMS[:1].expand(3, -1), GRADIENTS.mT.contiguous().mT),
        (PARAMS, GRADIENTS[:, :1]),
        (PARAMS, GRADIENTS.double()),
    ],
)
def test_it_is_torch_s_adam_and_changes_no_argument(params, gradients):
    expected = params.contiguous().clone()
    optimizer, state = torch.optim.Adam([expected], 0.1), {}
    for gradient in gradients:
        expected.grad = gradient.float().expand(3, -1).contiguous()
        optimizer.step()
        given = [params, gradient, *(state[name] for name in ("mean", "square") if state)]
        before = [x.clone() for x in given]
        params, state = adam(params, gradient, state, 0.1)
        assert all(map(torch.equal, given, before))
        torch.testing.assert_close(params, expected)
        torch.testing.assert_close(state["square"], optimizer.state[expected]["exp_avg_sq"])
