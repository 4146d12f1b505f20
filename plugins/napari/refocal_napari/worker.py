"""Work in another process, so that the window never waits for it and it can be ended at once."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from qtpy.QtCore import QObject, Signal

from refocal import RefocalError, WorkerDiedError, WorkerProcess
from refocal_napari import tasks

Before = Callable[[Callable[[], bool]], None]
GRACE_SECONDS = 5
"""How long an interrupted process may take to tidy up before it is killed."""


def _ignore(_: Any) -> None:
    return None


@dataclass(eq=False)
class Job:
    """A function with the keyword `watch`. What hears of it is called on the window's thread."""

    task: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    before: Before = _ignore
    """Runs first, on a thread of this process. It is given a test of whether to give up."""
    watch: Callable[[Any], None] = _ignore
    done: Callable[[Any], None] = _ignore
    failed: Callable[[str], None] = _ignore
    is_cancelled: bool = field(default=False, init=False)


Queue = SimpleQueue[Job | None]


class Worker(QObject):
    """Runs jobs in turn."""

    _heard = Signal(object, object, object, bool)

    def __init__(self) -> None:
        super().__init__()
        self._heard.connect(self._deliver)
        self._submitted: list[Job] = []
        self._running: tuple[WorkerProcess, Queue, threading.Thread] | None = None
        self.warm_up()

    def warm_up(self) -> None:
        self.submit(Job(tasks.warm_up))

    def submit(self, job: Job) -> None:
        """Starts a process if there is none."""
        if self._running is None:
            process, jobs = WorkerProcess(), Queue()
            thread = threading.Thread(target=self._serve, args=(process, jobs), daemon=True)
            self._running = process, jobs, thread
            thread.start()
        self._submitted.append(job)
        self._running[1].put(job)

    def close(self) -> None:
        """Drops every job, and ends the process without waiting for it."""
        for job in self._submitted:
            job.is_cancelled = True
        if self._running:
            threading.Thread(target=_end, args=self._running, daemon=True).start()
        self._submitted, self._running = [], None

    def _serve(self, process: WorkerProcess, jobs: Queue) -> None:
        while job := jobs.get():
            if not job.is_cancelled:
                self._run(process, job)

    def _run(self, process: WorkerProcess, job: Job) -> None:
        def tell(listener: Callable[[Any], None], news: object, is_last: bool = False) -> None:
            if not job.is_cancelled:
                self._heard.emit(job, listener, news, is_last)

        try:
            job.before(lambda: job.is_cancelled)
            arguments = tasks.with_warnings, job.task, *job.arguments
            value = process.call(*arguments, watch=lambda news: tell(job.watch, news))
            tell(job.done, value, is_last=True)
        except WorkerDiedError as death:
            message = (
                f"The process that restores has ended (exit code {death}), most likely for want "
                "of memory. Lower memory_gb, or draw a smaller box."
            )
            tell(self._report_death, message)
        except (RefocalError, OSError) as error:
            tell(job.failed, str(error), is_last=True)
        except Exception as error:
            traceback.print_exception(error)
            message = f"{type(error).__name__}: {error}. The terminal has the traceback."
            tell(job.failed, message, is_last=True)

    def _deliver(self, job: Job, listener: Callable[[Any], None], news: Any, is_last: bool) -> None:
        if job.is_cancelled:
            return
        if is_last:
            self._submitted.remove(job)
        listener(news)

    def _report_death(self, message: str) -> None:
        lost = self._submitted
        self.close()
        for job in lost:
            job.failed(message)


def _end(process: WorkerProcess, jobs: Queue, serving: threading.Thread) -> None:
    jobs.put(None)
    process.interrupt()
    serving.join(GRACE_SECONDS)
    process.kill()
    serving.join()
    process.close()
