"""Where jobs run: in this process, or on a Dask cluster."""

import ctypes
import logging
import platform
import signal
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from refocal.arrays.cpu import cpu
from refocal.errors import RefocalError
from refocal.pipeline.job import release_operator
from refocal.pipeline.memory import GB, PROCESS_BYTES, SAFE_SHARE
from refocal.pipeline.plan import Allowance
from refocal.recipe.sections import Recipe

Value = TypeVar("Value")
LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 15
POLL_SECONDS = 1
DASK_BYTES = 25e6
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


class Workers:
    """This process alone."""

    is_remote = False

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance

    def capacity(self) -> int:
        """How many jobs can run at once."""
        return 1

    def share(self, value: Value) -> Value:
        """What stands for a value among the arguments of many tasks."""
        return value

    def submit(self, task: Callable[..., Value], *arguments: Any) -> Future[Value]:
        future: Future[Value] = Future()
        future.set_result(task(*arguments))
        return future

    def done(self, futures: Collection[Future[Value]]) -> set[Future[Value]]:
        """Those that are, after a wait that ends in time to give jobs to workers that join."""
        return wait(futures, POLL_SECONDS, FIRST_COMPLETED).done

    def result(self, future: Future[Value]) -> Value:
        while not self.done([future]):
            pass
        return future.result()


class DaskWorkers(Workers):
    """Dask runs a job again if its worker dies."""

    is_remote = True

    def __init__(self, allowance: Allowance, client: Any) -> None:
        super().__init__(allowance)
        self._client = client
        self._placed: dict[Future[Any], str | None] = {}
        self._placing = threading.Lock()

    def capacity(self) -> int:
        return max(len(self._client.nthreads()), self.allowance.processes)

    def share(self, value: Value) -> Value:
        # A task, not scattered data, so that it outlives the workers that hold it.
        shared: Value = self._client.submit(_itself, value, pure=False)
        return shared

    def submit(self, task: Callable[..., Value], *arguments: Any) -> Future[Value]:
        # Left to itself, Dask queues jobs where their plan is, while other workers stand idle.
        with self._placing:
            self._placed = {job: place for job, place in self._placed.items() if not job.done()}
            load = Counter(self._placed.values())
            idlest = min(self._client.nthreads(), key=load.__getitem__, default=None)
            wish = {"workers": [idlest], "allow_other_workers": True} if idlest else {}
            executor = self._client.get_executor(pure=False, **wish)
            future: Future[Value] = executor.submit(_on_worker, task, *arguments)
            self._placed[future] = idlest
        return future

    def done(self, futures: Collection[Future[Value]]) -> set[Future[Value]]:
        done = super().done(futures)
        if self._client.status != "running" or any(future.cancelled() for future in done):
            raise RefocalError(
                "cluster: the scheduler is gone. Start it, and run the same command again."
            )
        return done

    def result(self, future: Future[Value]) -> Value:
        from distributed import KilledWorker

        try:
            return super().result(future)
        except KilledWorker as error:
            raise RefocalError(
                "cluster: one job ended every worker that tried it, most likely for want of "
                "memory. Lower memory_gb, or give the workers more."
            ) from error


def _on_worker(task: Callable[..., Value], *arguments: Any) -> Value:
    # Dask has glibc hand back every freed block, so that each scratch array is paged in anew,
    # which doubles a solve. These are the limits that glibc would otherwise grow to.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 64 << 20)
    return task(*arguments)


def _itself(value: Value) -> Value:
    return value


def local_allowance(recipe: Recipe) -> Allowance:
    """For this machine, whether it works alone or starts workers."""
    cluster = recipe.cluster
    if not (cluster and cluster.workers):
        return Allowance(recipe.memory_gb, threads=cluster.threads if cluster else None)
    threads = cluster.threads or max(cpu().threads // cluster.workers, 1)
    reserved = PROCESS_BYTES + cluster.workers * DASK_BYTES
    return Allowance(recipe.memory_gb, cluster.workers, threads, reserved)


@contextmanager
def workers_for(recipe: Recipe) -> Iterator[Workers]:
    allowance = local_allowance(recipe)
    with ExitStack() as stack:
        stack.callback(release_operator)
        if recipe.cluster is None:
            yield Workers(allowance)
        elif recipe.cluster.scheduler:
            client = stack.enter_context(_connect(recipe.cluster.scheduler))
            yield DaskWorkers(_remote_allowance(allowance, client), client)
            client.run(release_operator, on_error="ignore")
        else:
            cluster = stack.enter_context(_local_cluster(allowance.processes))
            client = stack.enter_context(_distributed().Client(cluster, set_as_default=False))
            yield DaskWorkers(allowance, client)


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise RefocalError(
            "cluster: needs Dask, which is not installed. Run `pip install distributed`."
        ) from None
    return distributed


def _local_cluster(workers: int) -> Any:
    # Even without a dashboard, each process serves its health over HTTP, by default to everyone.
    return _distributed().LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        preload=[__name__],  # For dask_setup, and so that they all import at once.
        memory_limit=0,  # The plan keeps to the limit; Dask would pause a worker short of it.
        silence_logs=logging.CRITICAL,
    )


def dask_setup(_worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C is for the run, which then stops them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect(address: str) -> Any:
    distributed = _distributed()
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RefocalError(
            f"cluster.scheduler: no Dask scheduler answers at {address} ({error}). "
            "Give the address that it printed, such as tcp://host:8786."
        ) from error


def _remote_allowance(allowance: Allowance, client: Any) -> Allowance:
    """Another machine's worker has `memory_gb` to itself, within its own limit."""
    if not client.nthreads():
        logging.getLogger("refocal").warning("The scheduler has no workers yet. Waiting for one.")
        client.wait_for_workers(1)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = [SAFE_SHARE * each["memory_limit"] / GB for each in workers if each["memory_limit"]]
    memory_gb = min(filter(None, [allowance.memory_gb, *limits]), default=None)
    threads = allowance.threads or min(each["nthreads"] for each in workers)
    return Allowance(memory_gb, threads=threads, reserved_bytes=DASK_BYTES)
