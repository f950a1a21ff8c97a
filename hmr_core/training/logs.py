"""A run's metrics and pictures, as JSON lines and for TensorBoard."""

import json
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from hmr_core.geometry.affine import Image
from hmr_core.io.atomic import replacing


class Logs:
    """Appends to a run's logs, after dropping what was logged past the step that it resumes from."""

    def __init__(self, folder: Path, step: int) -> None:
        path = folder / "metrics.jsonl"
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        with replacing(path) as partial:
            # A kill can leave the last line unfinished.
            partial.write_text("".join(line for line in lines if line[-1] == "\n" and json.loads(line)["step"] <= step))
        self._lines = path.open("a", buffering=1)
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._lines.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    def pictures(self, step: int, pictures: Mapping[str, Image]) -> None:
        for name, picture in pictures.items():
            self._board.add_image(name, picture, step, dataformats="HWC")

    def close(self) -> None:
        self._lines.close()
        self._board.close()
