"""The folder beside an output in which an unfinished run keeps what it has done.

It holds a lock, and a folder of parts that is named by the run's fingerprint.
"""

import errno
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from refocal.errors import RefocalError
from refocal.io import atomic_write
from refocal.io.atomic import DRAFT_PREFIX
from refocal.optics.aberrations import WavefrontFit
from refocal.outputs.batch import Target
from refocal.outputs.names import Outputs, read_keys
from refocal.outputs.record import complete_recipe
from refocal.pipeline.parts import Parts, PartsInMemory, PartsOnDisk
from refocal.pipeline.plan import Plan
from refocal.pipeline.resolve import resolve
from refocal.pipeline.setup import Setup
from refocal.recipe.dump import dump_recipe, plain
from refocal.recipe.load import load_recipe

_DIGITS = 8
"""The digits of the fingerprint that name a folder. Windows ends a path at 260 characters."""
_ANY_RUN = "[0-9a-f]" * _DIGITS
_RETRY_SECONDS = 0.1
_ESTIMATES = "estimates.yaml"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def claiming(outputs: Outputs) -> Iterator[None]:
    """Keeps other runs from an output. A failure leaves only what a later run can resume from."""
    try:
        with _locked(outputs.parts):
            try:
                yield
            finally:
                for folder in outputs.parts.glob(_ANY_RUN):
                    if not any(folder.glob("*.part")):
                        shutil.rmtree(folder, ignore_errors=True)
    except (OSError, RefocalError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not (isinstance(cause, OSError) and cause.errno in _NO_ROOM):
            raise
        raise RefocalError(
            f"{outputs.volume}: cannot be written ({cause.strerror}). "
            "Make room, and run the same command again."
        ) from cause


@contextmanager
def _locked(parts: Path) -> Iterator[None]:
    """Locks a folder, until the block or the process ends. Folders made for it go if empty."""
    from filelock import FileLock, Timeout

    path, is_waiting = parts / ".lock", False
    made = [parts, *(folder for folder in parts.parents if not folder.exists())]
    lock = FileLock(path, timeout=0)
    while True:
        parts.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            if not is_waiting:
                logging.getLogger("refocal").warning("Waiting for the run that uses %s.", parts)
            is_waiting = True
            time.sleep(_RETRY_SECONDS)
        except FileNotFoundError:  # Its last holder has just removed the folder.
            continue
        except OSError, NotImplementedError:  # Some network file systems have no locks.
            break
        else:
            if path.exists():
                break
            lock.release()
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes no open file. There, releasing it does.
            path.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def open_parts(target: Target, plan: Plan, is_remote: bool) -> Parts:
    """Where the jobs leave their results. What other recipes or inputs left there is deleted."""
    parts, drafts = target.outputs.parts, f"{DRAFT_PREFIX}*"
    folder = parts_folder(target)
    for stale in {*parts.glob(_ANY_RUN), *parts.glob(drafts), *folder.glob(drafts)} - {folder}:
        shutil.rmtree(stale, ignore_errors=True)
    if plan.job_count == 1 and not is_remote:
        return PartsInMemory()
    # Another start might estimate other values, or find less memory, and the parts would not match.
    setup = plan.setup
    origins = [setup.origins, *(channel.origins for channel in setup.channels)]
    recipe = complete_recipe(setup, [channel.solver for channel in setup.channels])
    fits = [fit and asdict(fit) for fit in (channel.wavefront_fit for channel in setup.channels)]
    record = {"origins": origins, "notes": setup.findings, "fits": fits}
    recipe = recipe.but(memory_gb=plan.memory_gb, record=record)
    with atomic_write(folder / _ESTIMATES) as draft:
        draft.write_text(dump_recipe(recipe), "utf-8")
    return PartsOnDisk(folder)


def parts_folder(target: Target) -> Path:
    return target.outputs.parts / target.fingerprint[:_DIGITS]


def resumed_setup(target: Target) -> Setup | None:
    """The setup of an unfinished run of the same recipe and inputs, with what it estimated."""
    if not any(target.outputs.parts.glob(_ANY_RUN)):  # The fingerprint reads all of the input.
        return None
    if not (keys := read_keys(path := parts_folder(target) / _ESTIMATES)):
        return None
    try:
        setup = resolve(load_recipe(path).but(record=None), target.source)
    except RefocalError:  # Python gave a component that is not installed under its name.
        return resolve(target.recipe.but(memory_gb=keys["memory_gb"]), target.source)
    record = plain(keys["record"])
    (shared, *own), notes = record["origins"], record["notes"]
    fits = (fit and WavefrontFit(**fit) for fit in record.get("fits") or [None] * len(own))
    channels = (
        replace(channel, origins=origins, wavefront_fit=fit)
        for channel, origins, fit in zip(setup.channels, own, fits, strict=True)
    )
    return replace(setup, channels=tuple(channels), origins=shared, findings=tuple(notes))
