"""Tracks as text. A frame's lines are written whole or not at all, even on a full disk."""

import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from utt_deploy.io.frames import Frame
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
        self._path, self._file, self._size = path, path.open("wb", buffering=0), 0
        self._lines = io.StringIO(newline="")

    def write(self, frame: Frame, tracks: Tracks) -> None:
        self._write_lines(frame, tracks)
        self._flush()

    def close(self) -> None:
        self._file.close()

    def _flush(self) -> None:
        lines = rest = self._lines.getvalue().encode(errors="replace")
        self._lines.seek(0)
        self._lines.truncate()
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            if len(rest) < len(lines):
                self._file.truncate(self._size)
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        self._size += len(lines)

    @abstractmethod
    def _write_lines(self, frame: Frame, tracks: Tracks) -> None: ...


class JsonLinesWriter(TextWriter):
    def _write_lines(self, frame: Frame, tracks: Tracks) -> None:
        time = round(frame.time_seconds, 6)
        line = {"frame": frame.number, "time": time, "tracks": list(_records(tracks))}
        self._lines.write(json.dumps(line) + "\n")


class MotChallengeWriter(TextWriter):
    def _write_lines(self, frame: Frame, tracks: Tracks) -> None:
        for track in _records(tracks):
            if track["visible"]:
                left, top, right, bottom = track["xyxy"]
                self._lines.write(
                    f"{frame.number + 1},{track['id']},{left + 1:.2f},{top + 1:.2f},"
                    f"{right - left:.2f},{bottom - top:.2f},{track['score']},-1,-1,-1\n"
                )


class CsvWriter(TextWriter):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._rows = csv.writer(self._lines)
        self._lines.write("frame,time,id,x1,y1,x2,y2,score,label,source,visible\r\n")
        self._flush()

    def _write_lines(self, frame: Frame, tracks: Tracks) -> None:
        for track in _records(tracks):
            label = track["label"]
            # A spreadsheet would run such a label as a formula.
            if label.lstrip().startswith(("=", "+", "-", "@")):
                label = f"'{label}"
            place = [frame.number, round(frame.time_seconds, 6), track["id"], *track["xyxy"]]
            visible = str(track["visible"]).lower()
            self._rows.writerow([*place, track["score"], label, track["source"], visible])
