"""The setup guide with a restart, and docs/shop-guide.md with the real `general`, an 813 MB download.

With EDGECLF_SCREENSHOTS=docs/images, this also writes that page's screenshots.
"""

import io
import os
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from edgeclf_runtime.files import get_cache_directory
from tests.support.browser import (
    click_after_debounce,
    open_page,
    open_touch_page,
    set_network_latency,
)
from tests.support.guide import (
    check_step,
    launch_browser_with_camera,
    press_next,
    wait_for_step,
    write_camera_file,
)
from tests.support.kiosk import NO_SOURCE, Daemon, render_table, wait_until
from tests.support.mjpeg import MjpegCamera
from tests.support.models import write_colour_model

TIMEOUT_MILLISECONDS = 600_000
# Before a fixture changes the working directory and the cache.
SCREENSHOT_DIRECTORY = (
    os.environ.get("EDGECLF_SCREENSHOTS") and Path(os.environ["EDGECLF_SCREENSHOTS"]).absolute()
)
CACHE_DIRECTORY = get_cache_directory()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    camera_file = write_camera_file(tmp_path_factory.mktemp("camera") / "table.mjpeg", (960, 540))
    with launch_browser_with_camera(camera_file) as browser:
        yield browser


def save_screenshot(page, name):
    check_step(page)
    if SCREENSHOT_DIRECTORY:
        page.locator("#toast").wait_for(state="hidden")
        image = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        image.quantize(128, Image.Quantize.FASTOCTREE).save(
            SCREENSHOT_DIRECTORY / f"{name}.png", optimize=True
        )


def test_the_shop_guide_with_general(tmp_path, browser):
    environment = {"EDGECLF_CACHE": str(CACHE_DIRECTORY)}
    with (
        Daemon(tmp_path, source=NO_SOURCE, environment=environment) as daemon,
        open_touch_page(browser, 800, 480) as page,
    ):
        page.goto(daemon.url)
        page.locator(".tile:has(small:empty)").tap()
        page.wait_for_selector('.tile[aria-pressed="true"]')
        page.locator(".tile b").evaluate("title => title.textContent = 'Webcam'")  # Not the file's path.
        save_screenshot(page, "guide-camera")

        press_next(page, "table")
        click_after_debounce(page.get_by_role("button", name="Mark the table"))
        box = page.locator("#live").bounding_box()
        page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 0.03 * box["height"])
        page.mouse.down()
        page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 0.97 * box["height"])
        page.mouse.up()
        save_screenshot(page, "guide-table")

        press_next(page, "classes")
        click_after_debounce(page.get_by_role("button", name="use general"))
        page.get_by_label("Jewellery").tap()
        page.get_by_label("Another class").fill("wellington boots")
        click_after_debounce(page.get_by_role("button", name="Add", exact=True))
        expect(page.get_by_label("Wellington boots", exact=True)).to_be_checked(timeout=TIMEOUT_MILLISECONDS)
        page.reload()
        page.get_by_role("button", name="Use garments").wait_for(timeout=TIMEOUT_MILLISECONDS)
        assert "wellington boots" in daemon.get("/api/model")["labels"]
        save_screenshot(page, "guide-classes")

        press_next(page, "bins")
        page.get_by_label("Name of T-shirts").fill("Tops")
        page.locator('select[name="shirt"]').select_option(label="Tops")
        page.evaluate("scrollTo(0, 0)")
        save_screenshot(page, "guide-bins")

        press_next(page, "trial")
        expect(page.locator("#trial-result b")).to_have_text("Tops", timeout=60_000)
        save_screenshot(page, "guide-trial")
        press_next(page, "protection")
        page.get_by_role("button", name="Set a PIN").wait_for()
        check_step(page)
        click_after_debounce(page.get_by_role("button", name="Start sorting"))
        expect(page.locator("#headline")).to_have_text("Ready", timeout=60_000)
        expect(page.locator("#headline")).to_have_text("Tops", timeout=60_000)
        expect(page.locator("#classes")).not_to_contain_text("Jewellery")
        save_screenshot(page, "screen")


def test_the_keyboard_a_slow_network_and_a_restart(tmp_path, browser):
    network_camera = MjpegCamera(render_table, password="hunter2", fps=5)
    network_camera.start()
    options = {"source": NO_SOURCE, "environment": {"HF_HUB_OFFLINE": "1", "EDGECLF_GENERAL_DIR": ""}}

    def press_key(locator, key="Enter"):
        locator.page.wait_for_selector("html:not([data-debouncing])", state="attached")
        locator.press(key)

    with open_page(browser, 800, 480) as page:
        with Daemon(tmp_path, write_colour_model(tmp_path / "model.onnx"), **options) as daemon:
            set_network_latency(page, 200)
            page.goto(daemon.url)
            page.get_by_label("A network camera").fill(network_camera.url)
            page.keyboard.press("Enter")
            tile = page.locator(".tile:has(canvas):has(small:empty)")
            tile.wait_for()
            assert "hunter2" not in page.content() + page.get_by_label("A network camera").input_value()
            press_key(page.locator("#next"))
            expect(page.locator("#toast")).to_have_text("Tap a camera first.")
            press_key(tile)
            expect(tile).to_have_attribute("aria-pressed", "true")
            check_step(page)
            for step in ("table", "classes"):
                press_key(page.locator("#next"))
                expect(page.locator(f'[data-step="{step}"] h2')).to_be_focused()
            press_key(page.get_by_role("button", name="use general"))
            click_after_debounce(page.get_by_role("button", name="Replace it"))
            page.get_by_text("check that this computer is on the internet").wait_for()
            press_key(page.get_by_label("Socks"), "Space")
            wait_until(lambda: not all(entry["selected"] for entry in daemon.get("/api/class-selection")))
            check_step(page)
        page.get_by_label("Books").click()
        expect(page.get_by_label("Books")).to_be_checked()  # It was not saved.
        with Daemon(tmp_path, port=daemon.port, **options) as daemon:
            page.goto(daemon.url)
            page.get_by_text("check that this computer is on the internet").wait_for()
            expect(page.get_by_label("Socks")).not_to_be_checked()
            press_key(page.locator("#skip"))
            page.wait_for_selector("#answer")
            page.goto(f"{daemon.url}/setup")
            page.wait_for_selector('.tile[aria-pressed="true"]:has(small:empty)')
            check_step(page)
            press_key(page.get_by_role("link", name="Open the setup guide"))
            wait_for_step(page, "camera")
            assert daemon.http.get("/").status_code == 200
    network_camera.stop()
