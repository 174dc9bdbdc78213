"""Drag a box round an object in your webcam's picture, or click one that is detected."""

import argparse

from utt_deploy import Tracker, Viewer, open_source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="0", help="default: the first webcam")
    parser.add_argument("--detector", default="auto")
    arguments = parser.parse_args()
    source = open_source(arguments.source)
    tracker = Tracker(detector=arguments.detector, live=source.is_live)
    tracker.load_detector()
    with Viewer(tracker, paced=not source.is_live) as viewer:
        for frame in source:
            tracker.update(frame.image, time_seconds=frame.time_seconds)
            if not viewer.show(frame):
                break
    print(f"{len(tracker.tracks)} tracks at the end")


if __name__ == "__main__":
    main()
