"""Running many tasks on this machine, and skipping those that an earlier run finished."""

import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from utt_deploy import BackendError, InputError, Model
from utt_deploy.io.addresses import is_address, without_passwords
from utt_deploy.io.frames import Source
from utt_deploy.runs.following import Settings, follow
from utt_deploy.runs.planning import Task
from utt_deploy.storage import short_hash

MAX_FILES_AT_ONCE = 8


class Outcome(NamedTuple):
    """A task's statistics, or else why it failed and whether its input was at fault."""

    task: Task
    stats: dict[str, Any] | None
    error: str = ""
    is_bad_input: bool = False


class Stop:
    """Ends every task that is running, even one that waits for a lost stream."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self.streams: list[Source] = []

    def __call__(self) -> None:
        self.event.set()
        for source in self.streams:
            source.stop()


def run_task(task: Task, settings: Settings, model: Model, stop: Stop) -> Outcome:
    started = time.perf_counter()
    try:
        _receipt(task).unlink(missing_ok=True)
        source = settings.open(task.source)
        stop.streams += [source] * source.is_live
        tracker = settings.new_tracker(model, live=source.is_live)
        if stop.event.is_set():
            return Outcome(task, None, "stopped")
        stats = follow(
            source, tracker, settings, task.outputs, lambda _: not stop.event.is_set(), started
        )
        if not (stop.event.is_set() or is_address(task.source)):
            _receipt(task).write_text(_fingerprint(task, settings))
    except (InputError, BackendError, OSError) as error:
        return Outcome(task, None, str(error), isinstance(error, InputError))
    except Exception as error:  # Whatever one file does to a decoder, the others go on.
        message = without_passwords(f"{type(error).__name__}: {error}", [task.source])
        return Outcome(task, None, message)
    return Outcome(task, stats)


def run_here(tasks: list[Task], settings: Settings, model: Model) -> Iterator[Outcome]:
    """Every stream gets a thread at once, and files get one for each core."""
    stop = Stop()
    files = ThreadPoolExecutor(min(cv2.getNumberOfCPUs(), MAX_FILES_AT_ONCE))
    streams = ThreadPoolExecutor(len(tasks))
    try:
        futures = [
            (streams if is_address(task.source) else files).submit(
                run_task, task, settings, model, stop
            )
            for task in tasks
        ]
        yield from (future.result() for future in as_completed(futures))
    finally:
        stop()
        for pool in (files, streams):
            pool.shutdown(cancel_futures=True)


def is_finished(task: Task, settings: Settings) -> bool:
    """Whether these very outputs were made from this very file with these settings."""
    receipt = _receipt(task)
    return receipt.is_file() and receipt.read_bytes() == _fingerprint(task, settings).encode()


def _receipt(task: Task) -> Path:
    first = task.outputs.paths[0]
    return first.with_name(f".{first.name}.done")


def _fingerprint(task: Task, settings: Settings) -> str:
    options = dict(settings.tracker)
    stamps = [
        (path.stat().st_size, int(path.stat().st_mtime)) if path.exists() else str(path)
        for path in (Path(task.source), Path(options.pop("detector")), *task.outputs.paths)
    ]
    choices = json.dumps([options, settings.picks, settings.fps, settings.max_frames])
    return short_hash(stamps, settings.model_hash, choices)
