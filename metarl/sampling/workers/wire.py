"""Values as the bytes that travel between a run and its workers."""

import io
from typing import Any

import cloudpickle
import torch
from numpy.typing import NDArray

from metarl.core.errors import UsageError


def dumps(value: object) -> bytes:
    """Pickle `value`, with classes of a script or notebook by value, and tensors on the CPU."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(value)
    except Exception as error:
        raise UsageError(
            f"The tasks, or what builds the environment, cannot be sent to workers: {error}. "
            "Make tasks plain values, and give the environment as file.py:Name."
        ) from error
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:  # torch would send a view's whole storage
            return _tensor, (value.numpy(force=True),)
        if isinstance(value, torch.device):
            return torch.device, ("cpu",)
        return super().reducer_override(value)


def _tensor(values: NDArray[Any]) -> torch.Tensor:
    """A copy is aligned as torch's own tensors are, on which BLAS's last bits depend."""
    return torch.tensor(values)
