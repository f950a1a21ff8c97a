import io
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from hmr_cli.main import main
from hmr_core.export.recording import read_recording
from tests.export.browser import opened
from tests.export.recordings import NUDGE, furthest, write_rig


def viewer_of(path, body):
    pytest.importorskip("viser")
    from hmr_core.viewer import Viewer

    return Viewer(read_recording(path), body, port=0)


def shown(viewer):
    return {track: mesh.vertices for track, (mesh, _) in viewer._people.items()}


def test_the_controls_choose_who_is_shown(footage, open_body, actors, monkeypatch):
    with viewer_of(footage, open_body) as viewer:
        assert viewer.server.get_host() == "127.0.0.1" and viewer.server.request_share_url() is None
        assert list(shown(viewer)) == [0] and not viewer.slider.visible
        viewer.source.value = "empty.jpg"
        viewer.update()
        assert not shown(viewer)
        viewer.source.value = "clip.mp4"
        viewer.update()
        viewer.slider.value = 22
        viewer.update(5.0)
        assert sorted(shown(viewer)) == [1, 2]
        assert furthest(shown(viewer)[2], actors[2].at([0.88])[1][0]) < 1e-4

        monkeypatch.setattr(viewer.server, "get_clients", lambda: {0: "someone watching"})
        viewer.playing.value = True
        viewer.update(0.89)
        assert viewer.slider.value == 44 and list(shown(viewer)) == [1]
        viewer.update(2.235)
        assert viewer.slider.value == 0


def test_without_viser_the_message_says_how_to_get_it(footage, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "viser", None)
    assert main(["view", str(footage)]) == 2
    assert 'pip install "hmr-jax[view]"' in capsys.readouterr().err


def coloured(page):
    """Returns where the page is blue, as track 0 is, and where it is green, as track 2 is."""
    red, green, blue = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[170:, :750].T
    return np.argwhere((blue > green + 8) & (green > red + 8)), np.argwhere((green > red + 15) & (green > blue + 15))


def wait_until(page, condition):
    for _ in range(60):
        if condition():
            return
        page.wait_for_timeout(500)
    pytest.fail("the page never showed it")


@pytest.mark.slow
@pytest.mark.parametrize("rig", [False, True])
def test_a_browser_shows_people_upright_and_asks_nobody_else(footage, open_body, actors, tmp_path, rig):
    pytest.importorskip("viser")
    results = write_rig(tmp_path / "r.npz", open_body, actors[0], NUDGE, (4e5, -6e6, 300)) if rig else footage
    command = [sys.executable, "-m", "hmr_cli.main", "view", results, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, encoding="utf-8") as server:
        try:
            url = next(line.split()[1] for line in server.stdout if line.startswith("Open "))
            with opened(url) as (page, outside):
                wait_until(page, lambda: len(coloured(page)[0]) > 500)
                width, height = np.ptp(coloured(page)[0], axis=0)
                assert height > width and not len(coloured(page)[1])
                status = page.locator("input[disabled]")
                if not rig:
                    page.locator("input[value='a.jpg']").first.click()
                    page.get_by_role("option", name="clip.mp4").click()
                    wait_until(page, lambda: status.input_value() == "0.00 s, frame 0, 1 seen")
                    page.locator("input[inputmode]").fill("22")
                    wait_until(page, lambda: status.input_value() == "0.88 s, frame 22, 2 seen")
                    wait_until(page, lambda: len(coloured(page)[1]) > 500)
                page.screenshot(path=tmp_path / "page.png")
                before = status.input_value()
                page.get_by_role("checkbox").click()
                wait_until(page, lambda: status.input_value() != before)
                assert not outside and not page.locator(".tabler-icon-share").count()
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
