"""The sorting screen in Chromium: by touch, on a slow network and across a restart."""

import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simplejpeg

from tests.support.browser import (
    assert_accessible,
    assert_no_horizontal_overflow,
    click_after_debounce,
    double_tap,
    launch_chromium,
    open_touch_page,
    set_network_latency,
)
from tests.support.kiosk import Camera, Daemon, encode_jpeg, render_table, wait_until
from tests.support.screen import submit_and_wait

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
expect.set_options(timeout=20_000)

LONG_NAME = "Waterproofwindproofthermalinsulatedmountaineeringjackets and other very long coats"


@pytest.fixture
def page(browser):
    with open_touch_page(browser, 800, 480) as page:
        yield page


def decode_table(colour=None):
    return simplejpeg.decode_jpeg(render_table(colour)).astype(int)


def play_frames(camera, frames, is_done):
    for frame in itertools.cycle(frames):
        camera.frame = frame
        time.sleep(0.07)
        if is_done():
            return


def render_passing_hand():
    frames = [decode_table() for _ in range(8)]
    for index, pixels in enumerate(frames):
        pixels[180:, 40 + 45 * index : 110 + 45 * index] = (215, 160, 130)
    return list(map(encode_jpeg, frames))


def test_one_tap_corrects_one_undoes_and_an_ambiguous_one_is_dropped(page, daemon):
    markup = "<img src=x onerror=alert(1)>"
    daemon.http.patch("/api/settings", json={"bins": {markup: ["red"], "Cold": ["blue"]}})
    page.goto(daemon.url)
    first, headline = submit_and_wait(page, daemon, "red"), page.locator("#headline")
    expect(headline).to_have_text(markup)
    page.click("#classes [value=green]")
    expect(headline).to_have_text("Ask")
    page.keyboard.press("1")
    expect(headline).to_have_text("Cold")
    expect(page.locator("#counts")).to_contain_text("Cold 1")
    page.click("#undo")
    page.wait_for_selector("html:not([data-debouncing])")
    page.keyboard.press("u")
    expect(headline).to_have_text(markup)
    assert daemon.get_label(first) is None

    page.hover("#classes [value=blue]")
    page.mouse.down()
    second = submit_and_wait(page, daemon, "grey")
    page.mouse.up()
    expect(page.locator("#toast")).to_contain_text("Not labelled")
    expect(headline).to_have_text("Not sure")
    expect(page.locator("#choices span")).to_have_text(["Red", "Green", "Blue"])
    page.click("#choices button:nth-child(2)")
    wait_until(lambda: daemon.get_label(second) == "green")
    expect(page.locator("#toast")).to_be_hidden()

    # A tap in the very instant that a new item appears.
    page.evaluate(
        """() => new MutationObserver((_, watcher) => {
            if (document.querySelector("#headline").textContent !== "Cold") return;
            watcher.disconnect();
            document.querySelector("#classes [value=red]").click();
        }).observe(document.querySelector("#headline"), {childList: true})"""
    )
    third = submit_and_wait(page, daemon, "blue")
    expect(page.locator("#toast")).to_contain_text("Not labelled")

    page.focus("#classes [value=red]")
    page.keyboard.down("Space")
    fourth = submit_and_wait(page, daemon, "red")
    page.keyboard.up("Space")
    page.keyboard.press("n")  # Taps are sent in order, so this one is the last to arrive.
    wait_until(lambda: daemon.get_label(fourth) == "")
    assert len(daemon.get(f"/api/items/{fourth}")["history"]) == 1
    daemon.http.patch("/api/settings", json={"bins": {}}).raise_for_status()
    assert [daemon.get_label(item_id) for item_id in (first, second, third)] == [None, "green", None]


@pytest.mark.parametrize("input_device", ["pointer", "keyboard"])
def test_a_tap_on_an_outdated_page_is_dropped(page, daemon, input_device):
    page.goto(daemon.url)
    previous_id = submit_and_wait(page, daemon, "red")
    outdated_state = daemon.get("/api/screen")
    intercepted_routes = []

    def reply_with_outdated_state(route):
        intercepted_routes.append(route)
        time.sleep(0.05)
        route.fulfill(json=outdated_state)

    page.route("**/api/screen*", reply_with_outdated_state)
    wait_until(lambda: page.wait_for_timeout(20) or intercepted_routes)
    [line] = daemon.submit_images("green")
    with page.expect_response("**/label") as response:
        if input_device == "pointer":
            page.click("#classes [value=green]")
        else:
            page.keyboard.press("2")
    assert response.value.status == 409
    expect(page.locator("#toast")).to_contain_text("Not labelled: the table changed")
    assert [daemon.get_label(item_id) for item_id in (previous_id, line["id"])] == [None, None]
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="no way to freeze a process here")
def test_no_stale_prediction_stays_up(page, tmp_path, model):
    headline = page.locator("#headline")
    with (
        Daemon(tmp_path, model, "--spot-checks", 0, source="browser") as daemon,
        Camera(daemon, render_table()) as camera,
    ):
        page.goto(daemon.url)
        expect(headline).to_have_text("Ready")
        for frame, text in [
            (render_table("red"), "Red"),
            (None, "No camera"),
            (render_table("red"), "Red"),
            (render_table(), "Ready"),
            (render_table("blue"), "Blue"),
        ]:
            camera.frame = frame
            expect(headline).to_have_text(text)
        assert [line["label"] for line in daemon.events] == ["red", "blue"]
        daemon.process.send_signal(signal.SIGSTOP)
        expect(headline).to_have_text("Kiosk offline")
        daemon.process.send_signal(signal.SIGCONT)
        expect(headline).to_have_text("Blue")
        camera.frame = encode_jpeg(np.zeros((360, 480, 3)))
        expect(page.locator("body")).to_contain_text("dark")
        expect(headline).to_have_text("No camera")
        assert daemon.http.get("/healthz").status_code == 503
        assert 'edgeclf_warning{kind="dark"} 1' in daemon.http.get("/metrics").text
        camera.frame = render_table("blue")
        expect(headline).to_have_text("Blue")
        page.click("#empty")
        expect(headline).to_have_text("Ready")
        daemon.kill()
        expect(headline).to_have_text("Kiosk offline")


def test_a_lifted_garment_takes_a_tap_while_a_hand_passes_and_a_frozen_camera_hides_the_bin(
    page, tmp_path, model
):
    headline = page.locator("#headline")
    hand_frames = render_passing_hand()
    purple_pixels = (decode_table("red") + decode_table("blue")) // 2
    with (
        Daemon(tmp_path, model, "--spot-checks", 0, source="browser") as daemon,
        Camera(daemon, render_table()) as camera,
        ThreadPoolExecutor(1) as pool,
    ):
        page.goto(daemon.url)
        expect(headline).to_have_text("Ready")
        camera.frame = encode_jpeg(purple_pixels)
        expect(headline).to_have_text("Not sure")
        camera.frame = render_table()
        expect(headline).to_have_text("Ready")

        page.wait_for_selector("#choices [aria-disabled=false]")
        deadline = time.monotonic() + 20
        pool.submit(play_frames, camera, hand_frames, lambda: time.monotonic() > deadline)
        expect(headline).to_have_text("Looking…")
        page.tap("#choices >> text=Green")
        deadline = time.monotonic() + 0.5
        pool.submit(setattr, camera, "frame", render_table())
        expect(headline).to_have_text("Green")
        assert [item["human_label"] for item in daemon.get("/api/items")] == ["green"]

        pixels = decode_table("red")
        noises = np.random.default_rng(0).integers(-4, 5, (5, *pixels.shape))
        noisy_frames = [encode_jpeg((pixels + noise).clip(0, 255)) for noise in noises]
        deadline = time.monotonic() + 2.5
        play_frames(camera, noisy_frames, lambda: time.monotonic() > deadline)
        expect(headline).to_have_text("Red")
        expect(headline).to_have_text("No camera")
        expect(page.locator("#detail")).to_contain_text("frozen. Unplug it")
        health = daemon.http.get("/healthz")
        assert (health.status_code, health.json()["sorting"]) == (503, False)
        assert_accessible(page)


def test_undo_survives_a_double_tap_a_slow_network_a_reload_and_a_restart(page, tmp_path, model):
    toast = page.locator("#toast")
    with Daemon(tmp_path, model, "--spot-checks", 0) as daemon:
        page.goto(daemon.url)
        item_ids = []
        for _ in range(2):
            item_ids.append(submit_and_wait(page, daemon, "red"))
            double_tap(page.locator("#classes [value=green]"))
            expect(page.locator("#undo img")).to_have_attribute("src", f"/api/items/{item_ids[-1]}/picture")

        # Undo is pressed before the page has heard of the tap.
        set_network_latency(page, 600)
        click_after_debounce(page.locator("#classes [value=blue]"))
        double_tap(page.locator("#undo"), interval_milliseconds=550)
        expect(toast).to_have_text("Took back “Blue”.")
        set_network_latency(page, 0)
        page.reload()
        expect(page.locator("#undo")).to_contain_text("Green")
        assert [daemon.get_label(item_id) for item_id in item_ids] == ["green", "green"]
    page.tap("#undo")
    expect(toast).to_have_text("The kiosk is not answering.")
    with Daemon(tmp_path, model, port=daemon.port) as daemon:
        expect(page.locator("#headline")).to_have_text("Ready")
        page.wait_for_selector("html:not([data-debouncing])")
        page.keyboard.press("u")
        expect(toast).to_have_text("Took back “Green”.")
        assert [daemon.get_label(item_id) for item_id in item_ids] == ["green", None]


def test_the_front_tab_feeds_a_kiosk_that_has_a_token(browser, tmp_path, model):
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    # Headless Chromium hides no tab.
    set_hidden = """(value) => {
        Object.defineProperty(document, "hidden", {value, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""

    def wait_for_upload(tab):
        tab.wait_for_event("response", lambda response: response.request.method == "POST" and response.ok)

    with (
        Daemon(tmp_path, model, "--token", "correct-horse", source="browser") as daemon,
        launch_chromium(browser.browser_type, *flags) as camera_browser,
    ):
        assert daemon.http.get("/healthz").status_code == 503
        context = camera_browser.new_context()
        first_tab, second_tab = context.new_page(), context.new_page()
        first_tab.goto(daemon.url)
        first_tab.fill("#login input", "correct-horse")
        first_tab.click("text=Sign in")
        wait_for_upload(first_tab)
        second_tab.goto(f"{daemon.url}/setup")
        wait_for_upload(second_tab)
        second_tab.evaluate(set_hidden, True)
        wait_for_upload(first_tab)
        second_tab.evaluate(set_hidden, False)
        wait_for_upload(second_tab)
        wait_until(lambda: daemon.http.get("/healthz").status_code == 200)
        second_tab.click("#turn")
        expect(second_tab.locator("#live")).to_have_attribute("height", "720")


def test_the_pages_fit_and_are_accessible_with_25_classes_and_a_long_name(page, daemon):
    class_count = len(daemon.get("/api/classes"))
    for name in [LONG_NAME, *(f"Kind of garment {index}" for index in range(24 - class_count))]:
        daemon.post("/api/classes", change="add", name=name)
    item_id = daemon.submit_images("red", "red")[1]["id"]
    daemon.post(f"/api/items/{item_id}/label", label=LONG_NAME)
    ready_selector_by_path = {"/learning": "#versions li", "/review": "#grid button", "/": "#classes button"}
    for path, selector in ready_selector_by_path.items():
        page.goto(daemon.url + path)
        page.wait_for_selector(selector)
        for width, height in [(320, 568), (800, 480)]:
            page.set_viewport_size({"width": width, "height": height})
            assert_no_horizontal_overflow(page)
        assert_accessible(page)
    expect(page.locator("#classes button")).to_have_count(26)
    expect(page.locator("#classes button").last).to_be_in_viewport(ratio=0.99)
