"""The ways in which PyTorch can run a function of tensors: as it is, compiled, and replayed as a CUDA graph."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config

Function = Callable[..., Any]


def use_best_settings(device: str) -> None:
    """JAX rounds a GPU's float32 products to TF32 by default, so PyTorch may too."""
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True  # Compiled inference then packs its weights once, as ours does.


@dataclasses.dataclass(eq=False)
class Form:
    """One such way.

    Attributes:
        may_record: Graphs are recorded only once this is set, since any other work on the GPU would spoil them.
    """

    compiles: bool = False
    records: bool = False
    may_record: bool = False

    @property
    def name(self) -> str:
        return " + ".join(["compiled"] * self.compiles + ["CUDA graphs"] * self.records) or "eager"

    def compiled(self, function: Function) -> Function:
        return torch.compile(function, dynamic=False) if self.compiles else function

    def recorded(self, function: Function) -> Function:
        """`function` takes tensors of fixed shapes and never waits for the GPU. Each call reuses its outputs."""
        replay = None

        def call(*arguments: torch.Tensor) -> Any:
            nonlocal replay
            if replay is None and self.may_record:
                replay = _record(function, arguments)
            return (replay or function)(*arguments)

        return call if self.records else function

    def __call__(self, function: Function) -> Function:
        return self.recorded(self.compiled(function))


def _record(function: Function, examples: tuple[torch.Tensor, ...]) -> Function:
    slots, graph, stream = [example.clone() for example in examples], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # The libraries set each stream up at its first use, which cannot be recorded.
        for _ in range(2):
            function(*slots)
    torch.cuda.synchronize()
    # The outer context restores the stream even if the recording fails.
    with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = function(*slots)

    def replay(*arguments: torch.Tensor) -> Any:
        for slot, argument in zip(slots, arguments, strict=True):
            slot.copy_(argument)
        graph.replay()
        return outputs

    return replay
