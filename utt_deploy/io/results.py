"""Tracks as text. Each frame's lines are flushed together, so a stopped run leaves whole lines."""

import csv
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from utt_deploy.io.sources import Frame
from utt_deploy.tracking.tracks import Tracks


def _records(tracks: Tracks) -> Iterator[dict]:
    columns = {
        "id": tracks.ids,
        "xyxy": tracks.xyxy.astype(float).round(2),
        "score": tracks.scores.astype(float).round(4),
        "label": tracks.labels,
        "source": tracks.sources,
        "visible": tracks.visible,
    }
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        yield dict(zip(columns, row, strict=True))


class TextWriter(ABC):
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", encoding="utf-8", newline="")

    def write(self, frame: Frame, tracks: Tracks) -> None:
        self._write_lines(frame, tracks)
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    @abstractmethod
    def _write_lines(self, frame: Frame, tracks: Tracks) -> None: ...


class JsonLinesWriter(TextWriter):
    def _write_lines(self, frame: Frame, tracks: Tracks) -> None:
        time = round(frame.time_seconds, 6)
        line = {"frame": frame.number, "time": time, "tracks": list(_records(tracks))}
        self._file.write(json.dumps(line) + "\n")


class MotChallengeWriter(TextWriter):
    def _write_lines(self, frame: Frame, tracks: Tracks) -> None:
        for track in _records(tracks):
            if track["visible"]:
                left, top, right, bottom = track["xyxy"]
                self._file.write(
                    f"{frame.number + 1},{track['id']},{left + 1:.2f},{top + 1:.2f},"
                    f"{right - left:.2f},{bottom - top:.2f},{track['score']},-1,-1,-1\n"
                )


class CsvWriter(TextWriter):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._rows = csv.writer(self._file)
        self._file.write("frame,time,id,x1,y1,x2,y2,score,label,source,visible\r\n")

    def _write_lines(self, frame: Frame, tracks: Tracks) -> None:
        for track in _records(tracks):
            label = track["label"]
            # A spreadsheet would run such a label as a formula.
            if label.lstrip().startswith(("=", "+", "-", "@")):
                label = f"'{label}"
            place = [frame.number, round(frame.time_seconds, 6), track["id"], *track["xyxy"]]
            visible = str(track["visible"]).lower()
            self._rows.writerow([*place, track["score"], label, track["source"], visible])
