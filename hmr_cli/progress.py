"""What `predict` shows while it works."""

from tqdm import tqdm

from hmr_core.io.encoding import has_h264


def progress_bar(stage: str, total: int | None, done: int = 0, unit: str = "frame") -> tqdm:
    return tqdm(desc=stage, total=total, initial=done, unit=unit, disable=None, leave=False)


def suggest_encoder() -> None:
    if not has_h264():
        print("Overlay videos are VP9. With PyAV (pip install av) they are H.264, and far quicker to write.")
