"""What files' names say: which camera each belongs to, and which frame."""

import collections
import functools
import re
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from hmr_core.io.text import listing, tidy
from smpl_jax.errors import InputError

_Words = tuple[str | int, ...]

_CAMERA_WORDS = ("cam", "camera")
_DECORATIONS = frozenset({*_CAMERA_WORDS, "int", "ext", "img", "json", "hd", "vga", "synced", "synchronized"})


def pair_with_cameras(names: Sequence[str], labels: Mapping[Path, str]) -> dict[str, Path]:
    """Returns each camera's file or folder, in the order of `names`. Cameras that have none are left out.

    Args:
        names: The calibration's cameras.
        labels: The name, less any suffix, of each file or folder. Each must belong to one camera, and alone.
    """
    paired: dict[str, Path] = {}
    left = {path: tidy(label) for path, label in labels.items()}

    def refuse(problem: str) -> InputError:
        return InputError(
            f"{problem} The calibration has: {listing(names)}. {next(iter(labels)).parent} has: "
            f"{listing(path.name for path in labels)}. Name each after its camera, and move the others away."
        )

    def pair(of_name: Callable[[str], Hashable], of_label: Callable[[str], Hashable]) -> None:
        cameras = collections.defaultdict(list)
        for name in names:
            cameras[of_name(name)].append(name)
        for path, label in list(left.items()):
            fitting = cameras[key] if (key := of_label(label)) else []
            if len(fitting) > 1:
                raise refuse(f"{path.name} could belong to any of {listing(fitting)}.")
            if fitting:
                if paired.setdefault(fitting[0], path) != path:
                    raise refuse(f"Both {paired[fitting[0]].name} and {path.name} belong to camera {fitting[0]}.")
                del left[path]

    for rule in (str, str.casefold, _words, _essence):
        pair(rule, rule)
    for words in (None, 1):  # all that follows "cam", then only its next word
        pair(lambda name: _after_camera_word(name) or _essence(name), functools.partial(_after_camera_word, most=words))
    if not paired:
        pair(_essence, _without_shared_words(names, list(left.values())))
    if left:
        raise refuse(f"No camera is calibrated for {listing(path.name for path in left)}.")
    return {name: paired[name] for name in names if name in paired}


def _words(label: str) -> _Words:
    """Splits `trial-camA_01` into trial, cam, a and 1."""
    spaced = re.sub(r"(?<![^\W\d_])(cam)(?=[a-z](?![a-z]))", r"\1 ", label, flags=re.IGNORECASE)
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", spaced))
    return tuple(int(part) if part.isdecimal() else part.casefold() for part in parts)


def _essence(label: str) -> _Words:
    return tuple(word for word in _words(label) if word not in _DECORATIONS)


def _after_camera_word(label: str, most: int | None = None) -> _Words:
    words = _words(label)
    starts = [place + 1 for place, word in enumerate(words) if word in _CAMERA_WORDS]
    return tuple(word for word in words[starts[-1] :] if word not in _DECORATIONS)[:most] if starts else ()


def _without_shared_words(names: Sequence[str], labels: Sequence[str]) -> Callable[[str], _Words]:
    """Finds the one way, if there is just one, in which all labels are the same words around a camera's name."""
    known, split = set(map(_essence, names)), list(map(_essence, labels))
    shortest = min(map(len, split), default=0)
    cuts = [
        slice(before, -after or None)
        for before in range(shortest)
        for after in range(shortest - before)
        if len({(words[:before], words[len(words) - after :]) for words in split}) == 1
        if all(words[before : len(words) - after] in known for words in split)
    ]
    return lambda label: _essence(label)[cuts[0]] if len(cuts) == 1 else ()


def visible_in(folder: Path) -> list[Path]:
    """Lists what is directly in a folder and not hidden."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}). Check the path.") from None


def number_files(files: Sequence[Path]) -> dict[int, Path]:
    """Returns one folder's files by ascending frame number: the one number that changes from name to name."""
    numbered = [path for path in files if re.search(r"\d", path.stem)]
    if not numbered:
        if len(files) > 1:
            raise InputError(f"The files in {files[0].parent} have no frame numbers. Name them 000, 001 and so on.")
        return dict(enumerate(files))
    if others := sorted(set(files) - set(numbered)):
        warnings.warn(
            f"Left out of {others[0].parent}, having no frame number: {listing(path.name for path in others)}.",
            stacklevel=1,
        )

    def refuse(one: Path, other: Path, problem: str) -> InputError:
        return InputError(
            f"{one.name} and {other.name} in {one.parent} {problem}. "
            "Keep one file for each frame, named alike but for the frame's number."
        )

    parts = {path: re.split(r"(\d+)", path.stem.casefold()) for path in numbered}
    first = parts[numbered[0]]
    for path, split in parts.items():
        if split[::2] != first[::2]:
            raise refuse(numbered[0], path, "are not of one sequence")
    places = range(1, len(first), 2)
    changing = [place for place in places if len({int(split[place]) for split in parts.values()}) > 1]
    if len(changing) > 1:
        raise refuse(numbered[0], numbered[-1], "are among names in which more than one number changes")
    place = changing[0] if changing else max(places, key=lambda place: (len(first[place]), place))
    frames: dict[int, Path] = {}
    for path, split in parts.items():
        if (earlier := frames.setdefault(int(split[place]), path)) != path:
            raise refuse(earlier, path, "are the same frame")
    return dict(sorted(frames.items()))
