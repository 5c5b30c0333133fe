"""A worker as an actor on a Ray cluster. Use it only while connected: Ray would start one."""

import textwrap
from typing import Any, cast

import ray

from metarl.core.errors import UsageError
from metarl.sampling.workers.host import Host, Reply, Request
from metarl.sampling.workers.pool import Lost


def room_for(workers: int) -> int:
    """Return `workers` if the cluster can hold them, or for 0 how many CPUs are free."""
    cpus = int(ray.cluster_resources().get("CPU", 0))
    if (wanted := workers or max(1, int(ray.available_resources().get("CPU", 0)))) > cpus:
        raise UsageError(
            f"Each worker takes a CPU, and the cluster has {cpus}, not {wanted}. "
            "Lower --workers, or add nodes."
        )
    return wanted


class RayLink:
    """Ray ends the actor if this process dies."""

    def __init__(self) -> None:
        remote: Any = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Host)
        self._actor = remote.remote()

    def exchange(self, request: Request | None, seconds: float) -> Reply:
        try:
            return cast(Reply, ray.get(self._actor.answer.remote(request), timeout=seconds))
        except ray.exceptions.GetTimeoutError:
            raise TimeoutError from None
        except ray.exceptions.RayError as error:
            lines = str(error).strip().splitlines()
            died = isinstance(error, ray.exceptions.ActorDiedError)
            cause = textwrap.shorten(lines[-1] if died else lines[0], 200)
            raise Lost(f"was lost (Ray says: {cause})") from None

    def kill(self) -> None:
        ray.kill(self._actor)

    def release(self) -> None:
        pass
