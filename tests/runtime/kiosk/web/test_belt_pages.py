"""Choosing the belt in Setup, and correcting an item on the belt's screen, in Chromium."""

import pytest

from tests.support.belt import SPEED, create_belt
from tests.support.browser import assert_accessible, click_after_debounce, open_touch_page
from tests.support.kiosk import Daemon, wait_until

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def test_from_the_passing_warning_to_a_corrected_belt_item(browser, model, tmp_path):
    path = tmp_path / "belt.mp4"
    create_belt().run_until_empty(SPEED / 2).write(path)
    with (
        Daemon(tmp_path, model, "--realtime", "--loop", source=path) as daemon,
        open_touch_page(browser, 800, 480) as page,
    ):
        page.set_default_timeout(60_000)
        page.goto(f"{daemon.url}/setup")
        page.wait_for_selector("#passing:visible")
        assert "passing" in daemon.get("/api/quality")["warnings"]
        assert "Belt" in " ".join(daemon.get("/api/screen")["warnings"])
        page.get_by_label("Belt: items move past").check()
        page.get_by_role("button", name="Save table").click()
        page.wait_for_selector("#passing", state="hidden")
        assert daemon.get("/api/settings")["mode"] == "belt"
        wait_until(lambda: daemon.events)
        assert daemon.get("/api/screen")["belt"]["axis_degrees"] in (*range(10), *range(170, 180))

        page.goto(daemon.url)
        page.wait_for_selector("#belt button")
        page.locator("#classes button[value=blue]").click(force=True)
        page.wait_for_selector("#toast:has-text('picture first')")
        page.locator("#belt button").first.tap()
        item_id = page.locator("#last img").get_attribute("src").split("/")[3]
        wait_until(lambda: daemon.events[-1]["id"] != item_id)
        assert_accessible(page)
        click_after_debounce(page.locator("#classes button[value=red]"))
        page.wait_for_selector("#last", state="hidden")
        labels = {
            event["id"]: daemon.get(f"/api/items/{event['id']}")["human_label"] for event in daemon.events[:]
        }
        assert {key: label for key, label in labels.items() if label} == {item_id: "red"}
