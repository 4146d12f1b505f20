"""A worker process that takes tasks through its standard input, which only its parent holds.

Unlike one of `multiprocessing`, it does not run the user's script again as it starts.
"""

import _thread
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, BinaryIO, cast

import cloudpickle

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_INTERRUPT = b""
_REPORTING = threading.Lock()


class WorkerDiedError(Exception):
    """A worker process has ended. The argument is its exit code."""


class WorkerProcess:
    """Another Python process, which runs one task at a time and ends with this one."""

    def __init__(self, threads: int | None = None) -> None:
        self._sending = threading.Lock()
        # In a process group of its own: Ctrl-C is for the run, which then stops its workers.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(_THREAD_VARIABLES if threads else (), str(threads)),
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def call[Value](
        self,
        task: Callable[..., Value],
        *arguments: Any,
        watch: Callable[[Any], object] | None = None,
    ) -> Value:
        """Returns or raises what the task does there. For one thread at a time.

        Given `watch`, the task gets a keyword of that name, whose calls are repeated here.
        """
        request = cloudpickle.dumps((task, arguments, watch is not None))
        while True:
            is_last, value, error = pickle.loads(self._exchange(request))
            if error is not None:
                raise error
            if is_last:
                return cast(Value, value)
            assert watch
            watch(value)
            request = None

    def _exchange(self, request: bytes | None) -> bytes:
        assert self._process.stdout
        try:
            if request is not None:
                self._send(request)
            return bytes(pickle.load(self._process.stdout))
        except OSError, ValueError, EOFError, pickle.UnpicklingError:
            raise WorkerDiedError(self.close()) from None

    def _send(self, request: bytes) -> None:
        assert self._process.stdin
        with self._sending:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def interrupt(self) -> None:
        """Ends the process as Ctrl-C would, so that its task tidies up. From any thread."""
        with suppress(OSError, ValueError):  # It has ended already.
            self._send(_INTERRUPT)

    def kill(self) -> None:
        """Kills the process, from any thread. A call in progress then fails."""
        self._process.kill()

    def close(self) -> int:
        """Ends the process, and returns its exit code."""
        with suppress(OSError), self._process:
            self.kill()
        return self._process.wait()


def serve() -> None:
    """The worker's side. What a task reads or prints must not touch the pipes."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox = SimpleQueue[bytes]()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may have had it ignored.
    with suppress(OSError, KeyboardInterrupt):  # The parent is gone, or has interrupted.
        threading.Thread(target=_receive, args=(requests, inbox), daemon=True).start()
        while True:
            _send(answers, _answer(inbox.get(), partial(_report, answers)))
    os._exit(0)


def _receive(requests: BinaryIO, inbox: SimpleQueue[bytes]) -> None:
    """Queues requests until the pipe closes with the parent, and then exits, even in mid-task."""
    try:
        while True:
            if (request := pickle.load(requests)) == _INTERRUPT:
                _thread.interrupt_main()
            inbox.put(request)
    finally:
        os._exit(0)


def _send(answers: BinaryIO, message: bytes) -> None:
    pickle.dump(message, answers)
    answers.flush()


def _report(answers: BinaryIO, value: object) -> None:
    with _REPORTING:  # A task may report from several threads.
        _send(answers, cloudpickle.dumps((False, value, None)))


def _answer(request: bytes, report: Callable[[object], None]) -> bytes:
    try:
        task, arguments, is_watched = pickle.loads(request)
        value = task(*arguments, watch=report) if is_watched else task(*arguments)
        return bytes(cloudpickle.dumps((True, value, None)))
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return bytes(cloudpickle.dumps((True, None, error)))
    finally:
        sys.stdout.flush()
