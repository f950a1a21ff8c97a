"""Runs the commands of the docs' shell blocks, each page's in order and in a scratch folder of its own.

Networks are made tiny, training takes two steps, and inputs are stand-ins. For all pages, and for one:

    pytest -m slow tests/docs -n 2 --dist loadgroup
    pytest -m slow tests/docs -k video.md
"""

import argparse
import contextlib
import itertools
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import cv2
import pytest

from hmr_cli.main import main
from tests.capture.clips import picture
from tests.docs.pages import COMMANDS, ROOT, parse
from tests.docs.stand_ins import StandIns, absent, shrunk

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

# Scripts that are run, each with the place of its COCO file among its arguments. The others' arguments are only parsed.
RUN_SCRIPTS = {"pick_photos.py": 0}
IN_BLOCKS = [command for command in COMMANDS if not command.in_prose]


def why_not(command):
    if command.launcher == "gcloud" or "--coordinator" in command.words:
        return "needs several hosts"
    twins = (other for other in IN_BLOCKS if (other.page, other.words) == (command.page, command.words))
    if (first := next(twins)) is not command:
        return f"repeats line {first.line}"
    if command.words[0].startswith("--"):
        return "is only the end of a command"
    if command.script and command.script[0].name not in RUN_SCRIPTS and command.script[0].parent.name != "examples":
        return "rebuilds assets or measures at full size, from data that is not here; its arguments are parsed below"
    if command.hmr is None and not command.script:
        return "sets up or tests the environment, as .ci/run does"
    return None


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture
def checkout(command, scratch, monkeypatch):
    """Moves to the page's folder, which has the configs and examples of a fresh clone."""
    for name in ("configs", "examples"):
        if not (scratch / command.page.name / name).exists():
            shutil.copytree(ROOT / name, scratch / command.page.name / name)
    monkeypatch.chdir(scratch / command.page.name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


def shortened(args):
    """Returns the arguments that, put last, cut a command's work down."""
    if args.command in ("train", "label"):
        devices = getattr(args, "virtual_devices", None)
        return shrunk(args.config, args.overrides) + [f"--config.train.batch_size={devices}"] * bool(devices)
    if args.command == "synth" or getattr(args, "benchmark", None) == "synthetic":
        return ["--scenes", "2"]
    return {"view": ["--port", "0"], "fit": ["--batch", "8"]}.get(args.command, [])


@contextlib.contextmanager
def stand_in_user(args):
    """Gives a live camera that is unplugged after a few frames, and presses Ctrl-C in the viewer."""
    with contextlib.ExitStack() as stack:
        if getattr(args, "camera", None) is not None:
            frames = itertools.chain([(True, picture(0))] * 6, itertools.repeat((False, None)))
            real, webcam = cv2.VideoCapture, mock.Mock(read=frames.__next__)
            opened = lambda source, *rest: webcam if isinstance(source, int) else real(source, *rest)  # noqa: E731
            stack.enter_context(mock.patch.object(cv2, "VideoCapture", opened))
        if args.command == "view":
            pytest.importorskip("viser")
            stack.enter_context(mock.patch("hmr_core.viewer.Viewer.run", side_effect=KeyboardInterrupt))
        yield


@pytest.mark.parametrize(
    "command", [pytest.param(each, marks=pytest.mark.xdist_group(each.page.stem)) for each in IN_BLOCKS], ids=str
)
def test_the_command_runs(command, checkout, stand_ins):
    if reason := why_not(command):
        pytest.skip(f"{command.page.name}: `{' '.join(command.words[:3])}` {reason}")
    if command.script:
        path, arguments = command.script
        if path.name in RUN_SCRIPTS and absent(arguments[RUN_SCRIPTS[path.name]]):
            stand_ins.annotations(arguments[RUN_SCRIPTS[path.name]])
        subprocess.run([sys.executable, path, *arguments], check=True)
        return
    arguments = command.hmr + shortened(parse(command.hmr))
    stand_ins.provide(args := parse(arguments))
    output = getattr(args, "workdir", None) or getattr(args, "out", None)
    if output and Path(output).is_dir():  # a page lists alternatives, each as if it came first
        shutil.rmtree(output)
    if getattr(args, "virtual_devices", None):  # which JAX takes only as it starts
        subprocess.run([sys.executable, "-m", "hmr_cli.main", *arguments], check=True)
    else:
        with stand_in_user(args):
            assert main(arguments) == 0
    assert not output or Path(output).exists()


class ParsedError(Exception):
    """Stops a script once its parser has accepted its arguments."""


@pytest.mark.parametrize("command", [command for command in COMMANDS if command.script], ids=str)
def test_a_scripts_own_parser_accepts_its_arguments(command, checkout):
    (path, arguments), parse_known = command.script, argparse.ArgumentParser.parse_known_args
    source, as_module = path.read_text(encoding="utf-8"), command.words[1] == "-m"
    if "argparse" not in source:
        assert not arguments or "sys.argv" in source
        return

    def parse_and_stop(parser, *given):
        assert not parse_known(parser, *given)[1] or "parse_known_args" in source
        raise ParsedError

    with (
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "argv", [str(path), *arguments]),
        mock.patch.object(sys, "path", sys.path if as_module else [str(path.parent), *sys.path]),
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", parse_and_stop),
        pytest.raises(ParsedError),
    ):
        try:
            (runpy.run_module if as_module else runpy.run_path)(
                command.words[2] if as_module else str(path), None, "__main__"
            )
        except ModuleNotFoundError as error:
            if error.name.partition(".")[0] in {each.stem for each in (*ROOT.iterdir(), *path.parent.iterdir())}:
                raise
            pytest.skip(f"{path.name} needs {error.name}")
