"""Fixtures that open the page in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from knowngood.evidence.model import Table
from knowngood.publish.page import render_page


@pytest.fixture(scope="module")
def browser(missing):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        missing("Chromium is not installed (apt-get install chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def tab(browser):
    """A module's tests share it, since each new one starts a process."""
    return browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()


@pytest.fixture
def page(tab):
    """A blank tab in which any error fails the test, a breach of the content policy included."""
    errors, size = [], tab.viewport_size
    listeners = {
        "pageerror": lambda error: errors.append(str(error)),
        "console": lambda message: message.type == "error" and errors.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")
    tab.set_viewport_size(size)
    tab.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == []


@pytest.fixture
def show(page, tmp_path):
    def show(cells, fragment=""):
        (tmp_path / "index.html").write_text(render_page(Table(cells=cells)), encoding="utf-8")
        page.goto("about:blank")
        page.goto((tmp_path / "index.html").as_uri() + fragment)

    return show
