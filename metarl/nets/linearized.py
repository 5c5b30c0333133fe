"""A network's outputs together with their pullback, for updates that know their loss's slope."""

from collections.abc import Callable

import torch
from torch import Tensor

from metarl.core.protocols import Params
from metarl.nets import tuned
from metarl.nets.mlp import MLP

Pullback = Callable[[Tensor], tuple[Tensor | None, Tensor | None]]
"""Maps a slope in the outputs to those in the parameters and the inputs. Call it once."""


def linearize(
    network: Callable[[Params, Tensor], Tensor],
    params: Params,
    inputs: Tensor,
    for_params: bool = True,
    for_inputs: bool = False,
) -> tuple[Tensor, Pullback]:
    """Return `network(params, inputs)` as a constant, and the gradients that are asked for.

    A tuned MLP goes straight to its kernels: on a small batch, autograd costs more than they do.
    """
    if type(network) is MLP and network.compiles(params, inputs):
        kernels = tuned.kernels_for(network.sizes, network.activation)
        kept = kernels.new_kept(inputs)
        outputs = kernels.forward(params, inputs, kept)
        return outputs, lambda w: kernels.pullback(params, kept, w, for_params, for_inputs)
    point = params.detach().requires_grad_(for_params), inputs.detach().requires_grad_(for_inputs)
    with torch.enable_grad():
        outputs = network(*point)

    def pullback(slope: Tensor) -> tuple[Tensor | None, Tensor | None]:
        leaves = [x for x in point if x.requires_grad]
        found = torch.autograd.grad(outputs, leaves, slope, materialize_grads=True)
        return found[0] if for_params else None, found[-1] if for_inputs else None

    return outputs.detach(), pullback
