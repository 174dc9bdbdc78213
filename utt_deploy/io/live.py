"""A camera or stream: always its newest frame, and a new connection whenever one fails."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import av

from utt_deploy.errors import InputError
from utt_deploy.io.connections import Broken, Connection
from utt_deploy.io.frames import Converter, Frame, Source

FIRST_WAIT_SECONDS, MAX_WAIT_SECONDS = 0.1, 1.0
# A stream's own times are steadier than those of arrival, and are used while they stay this near.
MAX_DRIFT_SECONDS = 0.5
# A connection that has waited longer holds old frames.
FRESH_SECONDS = 1.0

log = logging.getLogger(__name__)


class LiveSource(Source):
    """`first` is an open connection, and `connect` makes another."""

    is_live = True

    def __init__(
        self,
        name: str,
        first: Connection,
        connect: Callable[[], Connection],
        fps: float,
        give_up_seconds: float,
    ) -> None:
        self.name, self.fps = name, min(first.fps or fps, 240)
        self._connect, self._give_up_seconds = connect, give_up_seconds
        self._unused, self._opened_at = [first], time.monotonic()
        self._changed, self._stop = threading.Condition(), threading.Event()
        self._newest: tuple[float, av.VideoFrame] | None = None
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[Frame]:
        reader = threading.Thread(target=self._read, name="utt-live", daemon=True)
        convert, start = Converter(), None
        reader.start()
        try:
            for number in itertools.count():
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._newest or self._failure or self._stop.is_set()
                    )
                    newest, self._newest = self._newest, None
                if self._stop.is_set():
                    return
                if not newest:
                    assert self._failure
                    raise self._failure
                start = newest[0] if start is None else start
                yield Frame(number, newest[0] - start, convert(newest[1]))
        finally:
            self._stop.set()
            reader.join()
            self._stop.clear()
            self._newest = self._failure = None

    def stop(self) -> None:
        with self._changed:
            self._stop.set()
            self._changed.notify()

    def _read(self) -> None:
        try:
            self._keep_connected()
        except Exception as error:  # It belongs to the thread that takes the frames.
            with self._changed:
                self._failure = error
                self._changed.notify()

    def _keep_connected(self) -> None:
        wait, taken_at, is_down = FIRST_WAIT_SECONDS, -math.inf, False
        heard_at = time.monotonic()
        while not self._stop.is_set():
            offset, cause = math.inf, "it has ended"
            try:
                with closing(self._connection()) as connection:
                    for decoded in connection.frames():
                        if self._stop.is_set():
                            return
                        if is_down:
                            log.info("%s is back", self.name)
                        wait, heard_at, is_down = FIRST_WAIT_SECONDS, time.monotonic(), False
                        own = heard_at if decoded.time is None else decoded.time
                        if abs(own + offset - heard_at) > MAX_DRIFT_SECONDS:
                            offset = heard_at - own
                        taken_at = max(own + offset, taken_at + 1e-3)
                        self._offer(taken_at, decoded)
            except Broken as error:
                cause = str(error)
            if time.monotonic() - heard_at >= self._give_up_seconds:
                raise InputError(f"{self.name} is lost: {cause}")
            if not is_down:
                log.warning("%s is lost (%s); reconnecting", self.name, cause)
            self._stop.wait(wait)
            wait, is_down = min(2 * wait, MAX_WAIT_SECONDS), True

    def _connection(self) -> Connection:
        if self._unused and time.monotonic() - self._opened_at > FRESH_SECONDS:
            self._unused.pop().close()
        return self._unused.pop() if self._unused else self._connect()

    def _offer(self, taken_at: float, decoded: av.VideoFrame) -> None:
        with self._changed:
            self.dropped += self._newest is not None
            self._newest = taken_at, decoded
            self._changed.notify()
