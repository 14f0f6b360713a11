"""The setup guide in Chromium, whose camera plays a generated table."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    click_after_debounce,
    double_tap,
    open_touch_page,
)
from tests.support.guide import (
    check_step,
    launch_browser_with_camera,
    press_next,
    wait_for_step,
    write_camera_file,
)
from tests.support.kiosk import NO_SOURCE, Daemon, render_swatch

TIMEOUT_MILLISECONDS = 30_000


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    camera_file = write_camera_file(tmp_path_factory.mktemp("camera") / "table.mjpeg")
    with launch_browser_with_camera(camera_file) as browser:
        yield browser


def test_a_new_kiosk_is_set_up_by_touch_at_320_pixels(tmp_path, model, browser):
    with Daemon(tmp_path, model, source=NO_SOURCE) as daemon, open_touch_page(browser) as page:
        page.goto(daemon.url)
        page.locator(".tile:has(small:empty)").tap()
        page.wait_for_selector('.tile[aria-pressed="true"]')
        check_step(page)
        double_tap(page.locator("#next"))
        wait_for_step(page, "table")
        page.get_by_label("Left %").fill("5")
        check_step(page)
        press_next(page, "classes")
        assert daemon.get("/api/settings")["area"] == [0.05, 0, 1, 1]

        expect(page.get_by_role("button", name="Download 813 MB and use general")).to_be_visible()
        page.get_by_label("Blue").tap()
        page.get_by_label("Another class").fill("<b>boots</b>")
        check_step(page)
        press_next(page, "bins")
        offered_names = {entry["name"] for entry in daemon.get("/api/screen")["classes"]}
        assert offered_names == {"<b>boots</b>", "green", "red"}
        prediction = daemon.http.post("/api/classify", content=render_swatch("blue")).json()
        assert prediction["label"] != "blue" and not prediction["sure"]

        page.get_by_label("Name of Red").fill("Warm")
        check_step(page)
        daemon.http.patch("/api/settings", json={"spot_checks": 0})
        press_next(page, "trial")
        expect(page.locator("#trial-result b")).to_have_text("Warm", timeout=TIMEOUT_MILLISECONDS)
        check_step(page)
        press_next(page, "protection")
        page.get_by_role("button", name="Set a PIN").wait_for()
        check_step(page)
        assert page.locator("#next").bounding_box()["y"] == page.locator("#back").bounding_box()["y"]
        assert daemon.http.get("/").headers["location"] == "/guide"
        click_after_debounce(page.get_by_role("button", name="Start sorting"))
        page.wait_for_selector("#answer")
