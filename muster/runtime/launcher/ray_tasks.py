"""Makes calls as tasks on a Ray cluster that exists."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

from muster.runtime.errors import ClusterFailed
from muster.runtime.launcher.ray_runtime import join
from muster_core.model.errors import ApiError, BadInput

T = TypeVar("T")


class RayExecutor(Executor):
    """Each call takes one of the cluster's CPUs. Ray repeats a call whose worker or machine dies."""

    def __init__(self, address: str) -> None:
        """Raises BadInput."""
        join(address)
        ray = _ray()
        self.cpus = int(ray.cluster_resources().get("CPU", 0))
        if not self.cpus:
            self.shutdown()
            raise BadInput(f"--ray-address {address}: that Ray cluster offers no CPU")
        self._task = ray.remote(num_cpus=1)(_call)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome: Future[T] = Future()
        self._task.remote(partial(fn, *args, **kwargs)).future().add_done_callback(partial(_pass_on, outcome))
        return outcome

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ray ends the tasks of a job that has left."""
        _ray().shutdown()


def _ray() -> Any:
    import ray

    return ray


def _call(call: Callable[[], T]) -> T:
    return call()


def _pass_on(outcome: Future[T], task: Future[T]) -> None:
    if (error := task.exception()) is None:
        outcome.set_result(task.result())
    elif isinstance(cause := getattr(error, "cause", None), BadInput):
        outcome.set_exception(BadInput(f"on the Ray cluster: {cause}"))
    elif isinstance(cause, ApiError):
        outcome.set_exception(cause)
    else:
        last_line = str(error).strip().rpartition("\n")[2][:300]
        outcome.set_exception(
            ClusterFailed(f"a run failed on the Ray cluster, whose machines need this Muster: {last_line}")
        )
