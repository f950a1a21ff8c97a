"""Chromium with software WebGL, which may reach one address on this machine and nothing else."""

import contextlib
import shutil

import pytest


@contextlib.contextmanager
def opened(url, size=(1100, 700)):
    """Yields the page, and a list of whatever else it asked for."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium or Chrome")
    outside, own = [], url.removeprefix("http:")

    def only_ours(route):
        if route.request.url.startswith((f"{url}/", "blob:", "data:")):
            route.continue_()
        else:
            outside.append(route.request.url)
            route.abort()

    with playwright.sync_playwright() as driver:
        options = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with driver.chromium.launch(executable_path=program, args=options) as browser:
            context = browser.new_context(viewport={"width": size[0], "height": size[1]})
            context.route("**/*", only_ours)
            page = context.new_page()
            page.set_default_timeout(120_000)
            page.on("websocket", lambda socket: socket.url.startswith(f"ws:{own}") or outside.append(socket.url))
            page.goto(url)
            yield page, outside
