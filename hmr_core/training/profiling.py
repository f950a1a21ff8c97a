"""A profiler's trace of a few steps."""

import contextlib
from pathlib import Path

import jax

_WARM_UP, _TRACED = 5, 5


class Trace:
    """Records five steps, once compilation is over and the loader has warmed up, for XProf and Perfetto."""

    def __init__(self, folder: Path, last_step: int) -> None:
        self._folder, self._last_step = folder, last_step
        self._start: int | None = None
        self._tracing = contextlib.ExitStack()

    def after(self, step: int) -> None:
        """Is told of each finished step."""
        if self._start is None:
            self._start = max(step, min(step + _WARM_UP, self._last_step - _TRACED))
        if step == self._start:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # every call of the loader's threads would swamp the steps
            self._tracing.enter_context(jax.profiler.trace(self._folder, profiler_options=options))
        elif step == self._start + _TRACED:
            self.close()

    def close(self) -> None:
        self._tracing.close()
