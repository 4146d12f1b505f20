"""A worker process that takes tasks through its standard input, which only its parent holds.

Unlike one of `multiprocessing`, it does not run the user's script again as it starts.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO

import cloudpickle

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class WorkerDiedError(Exception):
    """A worker process has ended. The argument is its exit code."""


class WorkerProcess:
    def __init__(self, threads: int) -> None:
        # In a process group of its own: Ctrl-C is for the run, which then stops its workers.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def call[Value](self, task: Callable[..., Value], *arguments: Any) -> Value:
        """Returns or raises what the task does there. For one thread at a time."""
        assert self._process.stdin
        assert self._process.stdout
        request = cloudpickle.dumps((task, arguments))
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            raise WorkerDiedError(self.close()) from None
        value: Value
        value, error = pickle.loads(answer)
        if error is not None:
            raise error
        return value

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
    threading.Thread(target=_receive, args=(requests, inbox), daemon=True).start()
    with suppress(OSError):  # The parent is gone.
        while True:
            pickle.dump(_answer(inbox.get()), answers)
            answers.flush()
    os._exit(0)


def _receive(requests: BinaryIO, inbox: SimpleQueue[bytes]) -> None:
    """Queues requests until the pipe closes with the parent, and then exits, even in mid-task."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


def _answer(request: bytes) -> bytes:
    try:
        task, arguments = pickle.loads(request)
        return bytes(cloudpickle.dumps((task(*arguments), None)))
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return bytes(cloudpickle.dumps((None, error)))
    finally:
        sys.stdout.flush()
