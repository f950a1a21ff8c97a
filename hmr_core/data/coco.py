"""Scenes from a file in COCO's keypoint format."""

from pathlib import Path

from hmr_core.data.datasets import Dataset, Locations
from hmr_core.data.datasets.cache import cached_table, digest, file_states
from hmr_core.data.datasets.coco import READER, read_file
from smpl_jax.errors import MissingFileError


class CocoScenes(Dataset):
    """One scene for each photo, in order of image id. Crowds become ignore regions.

    Args:
        path: The JSON file.
        images: The folder that its `file_name`s start from; the file's own folder by default.
    """

    def __init__(self, path: Path, images: Path | None = None) -> None:
        if not path.is_file():
            raise MissingFileError(f"{path} is not a file. Name a JSON file in COCO's keypoint format.")
        slot = Locations.find().cache / f"coco-file-{digest(path.absolute())}"
        state = digest(READER.version, file_states([path.absolute()]))
        table, contents = cached_table(slot, state, lambda: read_file(path).ordered())
        super().__init__(path.name, "", table, images or path.parent, contents)
        if missing := [photo for photo in map(self.image_path, range(len(self))) if not photo.is_file()]:
            raise MissingFileError(
                f"{len(missing)} of the {len(self)} photos of {path} are missing, such as {missing[0]}. "
                "Name the folder that holds them: --images to evaluate, --config.data.coco.images to train."
            )
