"""A tuned CPU path for the MLP and the GRU: closed-form kernels, compiled with LLVM on first use.

The same bits come out whatever the number of threads or of other members in the call.
"""

import logging
from functools import cache

import torch
from torch import Tensor
from torch.autograd import forward_ad

from metarl.nets.tuned.autograd import Network, Plain, forward
from metarl.nets.tuned.gru_launch import GruKernels
from metarl.nets.tuned.job import GruSpace
from metarl.nets.tuned.launch import Kernels

WIDEST = 512  # beyond this a tile outgrows the cache, and BLAS does as well
_ORDINARY = (Tensor, torch.nn.Parameter)

_log = logging.getLogger(__name__)


@cache
def kernels_for(sizes: tuple[int, ...], activation: str) -> Kernels:
    return Kernels(sizes, activation)


@cache
def _has_private_names() -> bool:
    """Tell whether this torch has the names that we use from outside its public interface."""
    return (
        hasattr(torch._C, "_are_functorch_transforms_active")
        and hasattr(torch._C, "_will_engine_execute_node")
        and hasattr(forward_ad, "_current_level")
    )


@cache
def _can_run_compiled_code() -> bool:
    """Tell whether memory may be made executable. Where it may not, a kernel would segfault."""
    try:
        from llvmlite.binding import check_jit_execution

        check_jit_execution()
    except (ImportError, OSError) as error:
        _log.warning(
            "The tuned kernels cannot run here, so plain autograd is used, which is slower and "
            "rounds differently. policy.tuned = false does so without this warning. The cause: %s",
            error,
        )
        return False
    return True


def suits(sizes: tuple[int, ...], size: int, params: Tensor, inputs: Tensor) -> bool:
    """Tell whether the kernels can serve this call. Wrong shapes are the plain path's to report."""
    shape = inputs.shape
    return (
        type(params) in _ORDINARY
        and type(inputs) in _ORDINARY
        and params.dtype is inputs.dtype is torch.float32
        and params.is_cpu
        and inputs.is_cpu
        and len(shape) >= 2
        and params.shape == (shape[0], size)
        and shape[-1] == sizes[0]
        and 0 not in shape
        and 0 not in sizes
        and max(sizes) <= WIDEST
        and _has_private_names()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and _can_run_compiled_code()
    )


def is_constant(array: Tensor, shape: tuple[int, ...]) -> bool:
    """Tell whether the kernels can take an array in which they give autograd no derivative."""
    return (
        type(array) in _ORDINARY
        and array.dtype is torch.float32
        and array.is_cpu
        and array.shape == shape
        and not (array.requires_grad and torch.is_grad_enabled())
    )


def call(
    sizes: tuple[int, ...], activation: str, plain: Plain, params: Tensor, inputs: Tensor
) -> Tensor:
    """Return `plain(params, inputs)`, for a call that `suits`."""
    return forward(Network(kernels_for(sizes, activation), plain), params, inputs)


def unroll(
    plain: Plain, params: Tensor, inputs: Tensor, state: Tensor, starts: Tensor | None
) -> Tensor:
    """Return `plain(params, inputs)`, which is a GRU's outputs from a constant `state`."""
    carry = None if starts is None else (~starts).float().expand(inputs.shape[:-1])
    kernels = GruKernels(GruSpace(inputs.size(-1), state.size(-1)), state, carry)
    return forward(Network(kernels, plain), params, inputs)
