"""The table's rows and their results. Neither JAX nor PyTorch is imported here."""

import dataclasses
from typing import NamedTuple


class Row(NamedTuple):
    """A piece of work.

    Attributes:
        target: How many times as fast as PyTorch it should be.
        maker: The class in this package that sets it up. Rows with the same maker and precision share a process.
    """

    title: str
    target: float
    maker: str
    precision: str = "float32"


ROWS = {
    "bmp-1": Row("BMP, image to meshes, 1 person", 2, "bmp:Inference"),
    "bmp-5": Row("BMP, image to meshes, 5 people", 2, "bmp:Inference"),
    "bmp-20": Row("BMP, image to meshes, 20 people", 2, "bmp:Inference"),
    "bmp-maps": Row("`bmp.maps`, every level", 2, "bmp:Inference"),
    "bmp-bfloat16": Row("`bmp.maps` in bfloat16", 1, "bmp:Inference", "bfloat16"),
    "lmt-mesh": Row("LMT, four crops to a fitted mesh", 2.5, "lmt:Inference"),
    "lmt-networks": Row("LMT's networks", 1.3, "lmt:Inference"),
    "lmt-bfloat16": Row("LMT's networks in bfloat16", 1, "lmt:Inference", "bfloat16"),
    "bmp-training": Row("BMP training step", 1.5, "bmp:Training"),
    "lmt-training": Row("LMT training step", 1, "lmt:Training"),
}
LEAN_ROWS = ("lmt-training",)
"""These must also need no more memory than PyTorch."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The command's options; its help describes them."""

    size: str = "paper"
    jobs: int = 1
    patience: float | None = None
    seconds: float | None = None
    batch: int | None = None
    stages: bool = True


@dataclasses.dataclass
class Stage:
    """Best seconds on both sides, with PyTorch eager, and the floating-point operations of the plain layers."""

    ours: float
    theirs: float
    operations: int


@dataclasses.dataclass
class Result:
    """What is known of a row. One that failed has only notes.

    Attributes:
        best: Seconds for ours and for each form of PyTorch's that ran. `median` has the same keys.
        differences: Each form's largest relative distance from our outputs.
        agree: Whether all of those are within the row's tolerance.
        limit: Operations a second in a large matrix product of the row's precision.
        skipped: Whether the device cannot make a fair comparison.
        busy: The share of the cores that other processes took during the timing.
        memory: Peak bytes of a training step, ours and eager PyTorch's.
    """

    row: str
    machine: str = ""
    batch: int = 1
    rounds: int = 0
    best: dict[str, float] = dataclasses.field(default_factory=dict)
    median: dict[str, float] = dataclasses.field(default_factory=dict)
    first_call: dict[str, float] = dataclasses.field(default_factory=dict)
    differences: dict[str, float] = dataclasses.field(default_factory=dict)
    agree: bool = False
    stages: dict[str, Stage] = dataclasses.field(default_factory=dict)
    operations: int = 0
    limit: float = 0.0
    skipped: bool = False
    busy: float = 0.0
    memory: dict[str, int] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


OURS, EAGER = "hmr-jax", "eager"
