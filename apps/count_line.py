"""Count the people and vehicles that cross a line, in each direction."""

import argparse
from collections import Counter
from contextlib import suppress

import numpy as np

from utt_deploy import Tracker, Tracks, open_source

CLASSES = "person,bicycle,car,motorcycle,bus,truck"
# An object has changed sides once it is this far past the line, in its own sizes.
MARGIN = 0.1
FORGET_SECONDS = 10


class LineCounter:
    """Left and right are as seen when walking along the line from its start."""

    def __init__(self, line: list[float]) -> None:
        self.start, end = np.reshape(line, (2, 2))
        self.length = np.linalg.norm(end - self.start)
        x, y = (end - self.start) / self.length
        self.axes = np.array([[x, -y], [y, x]])
        self.counts: Counter[tuple[str, str]] = Counter()
        self.last: dict[int, tuple[float, float, float]] = {}

    def update(self, tracks: Tracks, now: float) -> None:
        for key, label, box in zip(tracks.ids, tracks.labels, tracks.xyxy, strict=True):
            feet = np.array([(box[0] + box[2]) / 2, box[3]])
            along, across = (feet - self.start) @ self.axes
            old_along, old_across, _ = self.last.get(key, (along, across, now))
            if abs(across) < MARGIN * np.sqrt((box[2:] - box[:2]).prod()):
                along, across = old_along, old_across
            elif across * old_across < 0:
                crossing = old_along + (along - old_along) * old_across / (old_across - across)
                if 0 <= crossing <= self.length:
                    self.counts[label, "to the right" if across > 0 else "to the left"] += 1
            self.last[key] = along, across, now
        self.last = {key: one for key, one in self.last.items() if now - one[2] < FORGET_SECONDS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("line", type=float, nargs=4, help="X1 Y1 X2 Y2 in pixels")
    parser.add_argument("--detector", default="auto")
    parser.add_argument("--classes", default=CLASSES)
    arguments = parser.parse_args()
    if arguments.line[:2] == arguments.line[2:]:
        parser.error("the line needs two different ends")
    source, counter = open_source(arguments.source), LineCounter(arguments.line)
    tracker = Tracker(
        mode="mot", detector=arguments.detector, classes=arguments.classes, live=source.is_live
    )
    with suppress(KeyboardInterrupt):
        for frame in source:
            tracks = tracker.update(frame.image, time_seconds=frame.time_seconds)
            counter.update(tracks, frame.time_seconds)
    for (label, direction), count in sorted(counter.counts.items()):
        print(f"{label} {direction}: {count}")


if __name__ == "__main__":
    main()
