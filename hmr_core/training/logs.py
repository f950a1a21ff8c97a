"""A run's metrics and pictures, as JSON lines and for TensorBoard."""

import contextlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from hmr_core.geometry.affine import Image
from hmr_core.io.atomic import replacing

BOARD = "tensorboard"


class Logs:
    """Appends to a run's logs, after dropping what was logged past the step that it resumes from."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / "metrics.jsonl"
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        with replacing(self._path) as partial:
            partial.write_bytes(b"".join(line for line in lines if _is_row_until(line, step)))
        (folder / BOARD).mkdir(exist_ok=True)
        # Not SummaryWriter: a full disk kills its thread, and the next write then waits for ever.
        self._board = EventsWriter(str(folder / BOARD / "events"), f".{step:09d}")
        self._event(step + 1, file_version="brain.Event:2")
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))  # TensorBoard forgets later steps

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        with self._path.open("a") as lines:
            lines.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._event(step, summary=summary.scalar(name, value))

    def pictures(self, step: int, pictures: Mapping[str, Image]) -> None:
        for name, picture in pictures.items():
            self._event(step, summary=summary.image(name, picture, dataformats="HWC"))

    def close(self) -> None:
        with contextlib.suppress(OSError):  # all is flushed, unless a write has failed and been reported
            self._board.close()

    def _event(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
        self._board.flush()


def _is_row_until(line: bytes, step: int) -> bool:
    try:
        return line.endswith(b"\n") and json.loads(line)["step"] <= step
    except ValueError:  # a kill, a power cut or a full disk can leave a line unfinished
        return False
