"""Whether a video file is whole, by the sizes that its container states. OpenCV does not pass these on."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_HEAD, _TAIL = 1 << 16, 1 << 12  # bytes


def mp4_outline(path: Path) -> tuple[bool, float | None]:
    """Returns whether an MP4 file breaks off among its frames, and its stated seconds, unless it is fragmented."""
    end, place, duration, last = path.stat().st_size, 0, 0.0, b""
    broken = fragmented = False
    with path.open("rb") as file:
        while place + 16 <= end:
            file.seek(place)
            size, kind, long_size = struct.unpack(">I4sQ", file.read(16))
            size = long_size if size == 1 else size
            if size < 8 or place + size > end:
                # Cameras append data of their own, so only between fragments is a box without a name a fault.
                broken = size >= 8 if kind in (b"mdat", b"moof") else fragmented and last != b"mfra"
                break
            if kind == b"mvhd":
                duration = _stated_seconds(file, place)
            fragmented, last = fragmented or kind == b"moof", kind
            place += 8 if kind == b"moov" else size  # whose own boxes are walked too
    return broken, None if fragmented else duration


def is_whole(path: Path) -> bool:
    """Tells whether a Matroska, WebM, WMV or AVI file is as long as it says, and does not end in blank bytes."""
    with path.open("rb") as file:
        stated, end = _stated_length(file.read(_HEAD)), file.seek(0, os.SEEK_END)
        file.seek(max(end - _TAIL, 0))
        return stated is not None and stated <= end and any(file.read())


def _stated_length(head: bytes) -> int | None:
    if head.startswith(b"RIFF"):
        return 8 + int.from_bytes(head[4:8], "little")
    before, found, rest = head[:256].partition(_MATROSKA_SEGMENT)
    if rest:
        width = 9 - rest[0].bit_length()  # the first bit that is set marks the number's width
        return len(before + found) + width + int.from_bytes(rest[:width]) - (1 << 7 * width)
    rest = head.partition(_ASF_FILE_PROPERTIES)[2]
    return int.from_bytes(rest[24:32], "little") or None


def _stated_seconds(file: BinaryIO, header: int) -> float:
    file.seek(header + 8)
    layout = struct.Struct(">19xIQ" if file.read(1) == b"\1" else ">11xIi")
    ticks_a_second, ticks = layout.unpack(file.read(layout.size).ljust(layout.size, b"\0"))
    return max(ticks, 0) / ticks_a_second if ticks_a_second else 0.0
