"""A real Chromium as fixtures, and checks that apply to any page."""

import shutil
from contextlib import contextmanager

import pytest

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_FIND_OVERFLOWING_ELEMENTS = """() => {
    const width = document.documentElement.clientWidth;
    const isInScroller = (node) => node.parentElement !== document.body && (
        getComputedStyle(node.parentElement).overflowX === "auto" || isInScroller(node.parentElement));
    return [...document.body.querySelectorAll("*")].filter((node) => {
        const {left, right} = node.getBoundingClientRect();
        const isControl = node.matches("button, a, select, input");
        const isOutside = left < -1 || right > width + 1;
        return node.checkVisibility() && isOutside && (isControl || !isInScroller(node));
    }).map((node) => node.outerHTML.slice(0, 120));
}"""


def find_chromium():
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if program is None:
        pytest.skip("no chromium on PATH: install Debian's chromium package")
    return program


def launch_chromium(browser_type, *flags):
    # With no GPU, Chromium emulates one, which costs more CPU than software compositing.
    return browser_type.launch(executable_path=find_chromium(), args=["--disable-gpu", *flags])


# Not for the whole session: Playwright holds the thread's event loop while it is open.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    with playwright.sync_playwright() as driver:
        yield launch_chromium(driver.chromium)


@contextmanager
def open_page(browser, width=1280, height=800, **context_options):
    """A page in a new context. An uncaught script error on it fails the test."""
    with browser.new_context(viewport={"width": width, "height": height}, **context_options) as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", errors.append)
        yield page
    assert not errors, errors


def open_touch_page(browser, width=320, height=640):
    return open_page(browser, width, height, has_touch=True)


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        yield page


def set_network_latency(page, latency_milliseconds):
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    conditions = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.emulateNetworkConditions", {**conditions, "latency": latency_milliseconds})


def click_after_debounce(locator):
    """Click once the page no longer treats the click as the second half of a double tap."""
    locator.page.wait_for_selector("html:not([data-debouncing])", state="attached")
    locator.click()


def double_tap(locator, interval_milliseconds=120):
    """Tap the position of `locator` twice, whatever is there by the second tap. Needs a touch page."""
    page = locator.page
    page.wait_for_selector("html:not([data-debouncing])", state="attached")
    locator.tap(trial=True)
    box = locator.bounding_box()
    center = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.touchscreen.tap(*center)
    page.wait_for_timeout(interval_milliseconds)
    page.touchscreen.tap(*center)


def assert_accessible(page):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright", reason="axe is not installed")
    violations = axe.Axe().run(page).response["violations"]
    failures = [(rule["id"], node["html"]) for rule in violations for node in rule["nodes"]]
    assert not failures, failures


def assert_no_horizontal_overflow(page):
    elements = page.evaluate(_FIND_OVERFLOWING_ELEMENTS)
    assert not elements, elements
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
