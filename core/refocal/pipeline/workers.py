"""Where jobs run: in this process, in worker processes on this machine, or on a Dask cluster."""

import ctypes
import logging
import pickle
import platform
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, version
from queue import LifoQueue
from typing import Any, cast

import cloudpickle

from refocal.arrays.memory import GB, PROCESS_BYTES, SAFE_SHARE
from refocal.arrays.threads import thread_count, using_threads
from refocal.components.registry import installed
from refocal.errors import RefocalError
from refocal.pipeline.job import release_operators
from refocal.pipeline.plan import Plan, Resources
from refocal.pipeline.process import WorkerDiedError, WorkerProcess
from refocal.recipe.sections import Recipe

CONNECT_SECONDS = 15
POLL_SECONDS = 1
ATTEMPTS = 3
"""The number of times that a job is tried if its worker dies."""
DASK_BYTES = 25e6
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


class Workers:
    """Runs jobs in this process. Its subclasses run them in others."""

    is_remote = False

    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    def capacity(self) -> int:
        """How many jobs can run at once."""
        return 1

    def share[Value](self, value: Value) -> Value:
        """A handle to a value that many tasks take as an argument, so that it is sent once."""
        return value

    def submit[Value](self, task: Callable[..., Value], *arguments: Any) -> Future[Value]:
        future: Future[Value] = Future()
        future.set_result(_with_planned_threads(task, *arguments))
        return future

    def done[Value](self, futures: Collection[Future[Value]]) -> set[Future[Value]]:
        """The finished futures, after a wait that is short, so that new workers get jobs."""
        return wait(futures, POLL_SECONDS, FIRST_COMPLETED).done

    def result[Value](self, future: Future[Value]) -> Value:
        while not self.done([future]):
            pass
        return future.result()

    def call[Value](self, task: Callable[..., Value], *arguments: Any) -> Value:
        """Runs one task where jobs run, which may have another device and other memory."""
        return self.result(self.submit(task, *arguments))


class LocalWorkers(Workers):
    """Processes that listen on no port. One that dies is replaced, and its job is run again."""

    is_remote = True

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._callers = ThreadPoolExecutor(resources.processes)
        self._started: list[WorkerProcess] = []
        self._starting = threading.Lock()
        self._is_closed = False
        self._idle = LifoQueue[WorkerProcess]()
        for _ in range(resources.processes):
            self._idle.put(self._start())

    def capacity(self) -> int:
        return self.resources.processes

    def share[Value](self, value: Value) -> Value:
        return cast(Value, _Pickled(value))

    def submit[Value](self, task: Callable[..., Value], *arguments: Any) -> Future[Value]:
        return self._callers.submit(self._call, task, *arguments)

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
        for process in self._started:
            process.kill()
        self._callers.shutdown()
        for process in self._started:
            process.close()

    def _start(self) -> WorkerProcess:
        with self._starting:
            if self._is_closed:
                raise RefocalError("cluster: the run has ended.")
            self._started.append(WorkerProcess(self.resources.threads or 1))
            return self._started[-1]

    def _call[Value](self, task: Callable[..., Value], *arguments: Any) -> Value:
        process = self._idle.get()
        try:
            for _ in range(ATTEMPTS):
                try:
                    return cast(Value, process.call(_with_planned_threads, task, *arguments))
                except WorkerDiedError as death:
                    process, code = self._start(), str(death)
        finally:
            self._idle.put(process)
        raise _killed_workers_error(f"{ATTEMPTS} workers in turn (exit code {code})")


class _Pickled:
    """Unpickles as its value, which a worker keeps for the next task, with its open files."""

    def __init__(self, value: object) -> None:
        self._data = cloudpickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._data,)


@lru_cache(maxsize=1)
def _unpickled(data: bytes) -> object:
    return pickle.loads(data)


class DaskWorkers(Workers):
    """The workers of a Dask scheduler, which runs a job again if its worker dies."""

    is_remote = True

    def __init__(self, resources: Resources, client: Any) -> None:
        super().__init__(resources)
        self._client = client
        self._placed: dict[Future[Any], str | None] = {}
        self._placing = threading.Lock()
        self._versions = {"refocal": version("refocal")}
        self._versions |= {plugin.distribution: plugin.version for plugin in installed().plugins}
        # With no code of refocal's, which a worker of another version might not have.
        for theirs in client.run(version, "refocal", on_error="return").values():
            _compare_version("refocal", self._versions["refocal"], theirs)

    def capacity(self) -> int:
        return max(len(self._client.nthreads()), self.resources.processes)

    def share[Value](self, value: Value) -> Value:
        # A task, not scattered data, so that it outlives the workers that hold it.
        shared: Value = self._client.submit(_itself, value, pure=False)
        return shared

    def submit[Value](self, task: Callable[..., Value], *arguments: Any) -> Future[Value]:
        # Left to itself, Dask queues jobs where their plan is, while other workers stand idle.
        with self._placing:
            self._placed = {job: place for job, place in self._placed.items() if not job.done()}
            load = Counter(self._placed.values())
            idlest = min(self._client.nthreads(), key=load.__getitem__, default=None)
            wish = {"workers": [idlest], "allow_other_workers": True} if idlest else {}
            executor = self._client.get_executor(pure=False, **wish)
            future: Future[Value] = executor.submit(
                _on_dask_worker, self._versions, task, *arguments
            )
            self._placed[future] = idlest
        return future

    def done[Value](self, futures: Collection[Future[Value]]) -> set[Future[Value]]:
        done = super().done(futures)
        if self._client.status != "running" or any(future.cancelled() for future in done):
            raise RefocalError(
                "cluster: the scheduler is gone. Start it, and run the same command again."
            )
        return done

    def result[Value](self, future: Future[Value]) -> Value:
        from distributed import KilledWorker

        try:
            return super().result(future)
        except KilledWorker as error:
            raise _killed_workers_error("every worker that tried it") from error


def _killed_workers_error(victims: str) -> RefocalError:
    return RefocalError(
        f"cluster: one job ended {victims}, most likely for want of memory. "
        "Lower memory_gb, or give the workers more."
    )


def _with_planned_threads[Value](task: Callable[..., Value], *arguments: Any) -> Value:
    """Runs a task with its plan's thread count, which also holds where it calls `cpu()`."""
    threads = next((each.threads for each in arguments if isinstance(each, Plan | Resources)), None)
    with using_threads(threads):
        return task(*arguments)


def _compare_version(package: str, ours: str, theirs: object) -> None:
    if theirs != ours:
        found = f"{package} {theirs}" if isinstance(theirs, str) else f"no {package}"
        raise RefocalError(
            f"cluster.scheduler: a worker has {found}, and this run has {package} {ours}. "
            "Install the same version on every worker, and restart them."
        )


def _on_dask_worker[Value](
    versions: Mapping[str, str], task: Callable[..., Value], *arguments: Any
) -> Value:
    for package, ours in versions.items():  # With each task, as workers come and go.
        with suppress(PackageNotFoundError):  # A plugin that the task needed would have failed it.
            _compare_version(package, ours, version(package))
    # Dask has glibc hand back every freed block, so that each scratch array is paged in anew,
    # which doubles a solve. These are the limits that glibc would otherwise grow to.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 64 << 20)
    return _with_planned_threads(task, *arguments)


def _itself[Value](value: Value) -> Value:
    return value


def local_resources(recipe: Recipe) -> Resources:
    """This machine's resources, whether it works alone or starts workers."""
    cluster = recipe.cluster
    if not (cluster and cluster.workers):
        return Resources(recipe.memory_gb, threads=cluster.threads if cluster else None)
    threads = cluster.threads or max(thread_count() // cluster.workers, 1)
    return Resources(recipe.memory_gb, cluster.workers, threads, PROCESS_BYTES)


@contextmanager
def workers_for(recipe: Recipe) -> Iterator[Workers]:
    resources = local_resources(recipe)
    with ExitStack() as stack:
        stack.callback(release_operators)
        if recipe.cluster is None:
            yield Workers(resources)
        elif recipe.cluster.scheduler:
            client = stack.enter_context(_connect(recipe.cluster.scheduler))
            yield DaskWorkers(_remote_resources(resources, client), client)
            client.run(release_operators, on_error="ignore")
        else:
            yield stack.enter_context(closing(LocalWorkers(resources)))


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise RefocalError(
            "cluster.scheduler: needs Dask, which is not installed. Run `pip install distributed`."
        ) from None
    try:
        connect: Callable[..., Any] = distributed.Client
        return connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RefocalError(
            f"cluster.scheduler: no Dask scheduler answers at {address} ({error}). "
            "Give the address that it printed, such as tcp://host:8786."
        ) from error


def _remote_resources(resources: Resources, client: Any) -> Resources:
    """The resources of a Dask worker, which has `memory_gb` to itself within its own limit."""
    if not client.nthreads():
        logging.getLogger("refocal").warning("The scheduler has no workers yet. Waiting for one.")
        client.wait_for_workers(1)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = [SAFE_SHARE * each["memory_limit"] / GB for each in workers if each["memory_limit"]]
    memory_gb = min(filter(None, [resources.memory_gb, *limits]), default=None)
    threads = resources.threads or min(each["nthreads"] for each in workers)
    return Resources(memory_gb, threads=threads, reserved_bytes=DASK_BYTES)
