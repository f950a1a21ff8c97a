import errno

import filelock
import pytest

from hmr_cli.main import main
from hmr_core.data.datasets import extraction, open_dataset
from tests.datasets.layouts.h36m import write_h36m, write_h36m_lt
from tests.datasets.layouts.mpi import write_3dhp
from tests.datasets.layouts.panoptic import write_panoptic
from tests.datasets.layouts.stage import blank, frame_shown, save_video

EXTRACT_3DHP = ["extract", "3dhp", "--split", "test"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    return tmp_path


@pytest.fixture
def videos(data, open_body):
    return write_3dhp(data / "3dhp", open_body, cameras=(0, 2, 7, 8, 9), videos=True).root


def frames_in(root):
    return {path.relative_to(root).as_posix() for path in root.rglob("*.jpg")}


def assert_exactly_extracted(dataset):
    assert frames_in(dataset.root) == {view.source for scene in dataset for view in scene.views}
    assert all(frame_shown(view.load()) == scene.key.frame for scene in dataset for view in scene.views)


def test_only_the_frames_of_the_index_are_extracted_and_only_once(videos, capsys):
    dataset = open_dataset("3dhp", "test")
    assert "hmr extract 3dhp" in dataset.missing_images()[0]
    assert main(EXTRACT_3DHP) == 0
    assert_exactly_extracted(dataset)
    for video in videos.rglob("*.avi"):
        video.unlink()
    assert main(EXTRACT_3DHP) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert "extracted: 16. Already there: 0" in first and "extracted: 0. Already there: 16" in second


def test_each_layouts_videos_are_found(data, open_body):
    write_panoptic(data / "panoptic", open_body, ["160906_pizza1"], labelled=(3, 4, 6), stride=3, videos=True)
    assert main(["extract", "panoptic", "--option", "sequences=160906_pizza1", "stride=3"]) == 0
    assert_exactly_extracted(open_dataset("panoptic", "test", sequences="160906_pizza1", stride=3))

    options, root = {"subjects": "S11", "cameras": "55011271"}, data / "h36m"
    command = ["extract", "h36m", "--split", "test", "--option", *map("=".join, options.items())]
    write_h36m(root, open_body, ["S11"], ["WalkingDog-1"], frames=6, videos=True)
    assert main(command) == 0
    assert_exactly_extracted(open_dataset("h36m", "test", **options))

    write_h36m_lt(root, open_body, ["S11"], ["WalkingDog-1"], frames=[2])
    for frame in root.rglob("*.jpg"):
        frame.unlink()
    assert main(command) == 0
    assert_exactly_extracted(open_dataset("h36m", "test", **options))


def test_a_stopped_run_leaves_no_frame_that_passes_for_whole(videos, monkeypatch):
    write_image, calls = extraction.write_image, []

    def dying(path, image):
        calls.append(path)
        if len(calls) < 4:
            return write_image(path, image)
        path.write_bytes(b"\xff\xd8 half a frame")
        assert len(frames_in(videos) - {path.relative_to(videos).as_posix()}) == 3
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(extraction, "write_image", dying)
        assert main([*EXTRACT_3DHP, "--workers", "1"]) == 130
    assert len(frames_in(videos)) == 3
    calls[3].write_bytes(b"\xff\xd8 half a frame")  # as a kill would leave it
    (videos / min(frames_in(videos) - {calls[3].relative_to(videos).as_posix()})).write_bytes(b"")
    assert main(EXTRACT_3DHP) == 0
    assert_exactly_extracted(open_dataset("3dhp", "test"))


def test_a_full_disk_is_explained(videos, monkeypatch, capsys):
    def full(path, image):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(extraction, "write_image", full)
    assert main(EXTRACT_3DHP) == 2
    assert "No space left" in capsys.readouterr().err and not frames_in(videos)


def test_bad_videos_are_listed_together_after_the_good_ones_are_done(videos, capsys):
    folder = videos / "S8/Seq1/imageSequence"
    save_video(folder / "video_0.avi", (160, 160), [blank((160, 160), frame) for frame in range(5)])
    save_video(folder / "video_2.avi", (80, 80), [blank((80, 80), frame) for frame in range(11)])
    (folder / "video_7.avi").write_text("Not found")
    assert main(EXTRACT_3DHP) == 2
    error = capsys.readouterr().err
    assert "video_0.avi has 5 frames, but frame 10" in error
    assert "video_2.avi is (80, 80), not (160, 160)" in error and "video_7.avi is not a video" in error
    assert len(frames_in(videos)) == 8 + 2 + 1


def test_mistakes_are_refused_before_any_work(videos, capsys):
    def refusal(*arguments):
        assert main(["extract", "3dhp", *arguments]) == 2
        return capsys.readouterr().err

    assert "S1/Seq1/annot.mat" in refusal()
    assert "Seq1/imageSequence/video_4.avi" in refusal("--split", "test", "--option", "cameras=0,4")
    assert "KEY=VALUE" in refusal("--option", "stride")
    with filelock.FileLock(videos / ".extract.lock"):
        assert "already being extracted" in refusal("--split", "test")
    assert not frames_in(videos)


def test_a_config_chooses_the_frames(videos, data):
    (data / "run.py").write_text(
        "from configs import bmp\n"
        "def get_config():\n"
        "    config = bmp.get_config('demo')\n"
        "    config.data['3dhp'] = {'split': 'test', 'cameras': (9,), 'stride': 4}\n"
        "    return config\n"
    )
    assert main(["extract", "3dhp", "--config", str(data / "run.py")]) == 0
    assert_exactly_extracted(open_dataset("3dhp", "test", cameras=9, stride=4))
