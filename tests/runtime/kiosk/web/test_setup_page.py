"""The Setup page in Chromium, by touch and keyboard."""

import pytest

from tests.support.browser import (
    assert_accessible,
    assert_no_horizontal_overflow,
    click_after_debounce,
    double_tap,
    open_touch_page,
    set_network_latency,
)
from tests.support.kiosk import Daemon, wait_until
from tests.support.models import write_colour_model

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
expect.set_options(timeout=20_000)

BINS = {"Warm": ["red"], "Cool": ["blue", "green"]}


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    root = tmp_path_factory.mktemp("setup")
    with Daemon(root, write_colour_model(root / "model.onnx", attribute=True)) as daemon:
        daemon.submit_images("red")
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    settings = {"bins": BINS, "titles": {}, "area": [0, 0, 1, 1], "rotation": 0, "spot_checks": 0}
    shared_daemon.http.patch("/api/settings", json=settings).raise_for_status()
    return shared_daemon


def open_setup(page, daemon):
    page.goto(f"{daemon.url}/setup")
    page.wait_for_selector("#bins select")
    return page


def save_card(page, text):
    click_after_debounce(page.get_by_role("button", name=text, exact=True))
    expect(page.locator(f"form:has-text('{text}')").get_by_text("Discard changes").first).to_be_hidden()


def get_bin_by_class(daemon):
    return {entry["name"]: entry["bin"] for entry in daemon.get("/api/classes")}


def swipe(page, start, end):
    session = page.context.new_cdp_session(page)
    for step in range(9):
        x, y = (first + (last - first) * step / 8 for first, last in zip(start, end, strict=True))
        event = {"type": "touchMove" if step else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        session.send("Input.dispatchTouchEvent", event)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_an_older_tab_keeps_newer_changes_and_other_cards_keep_their_text(daemon, page):
    older = open_setup(page, daemon)
    newer = open_setup(page.context.new_page(), daemon)
    older.get_by_label("Title of red").fill("Reds")
    older.get_by_label("Name of Warm").fill("Hot")
    colours = [bin_["colour"] for bin_ in daemon.get("/api/layout")["bins"]]
    newer.get_by_label("Name of Cool").fill("Cold")
    newer.select_option("#bins select[name=green]", label="Warm")
    save_card(newer, "Save bins")
    save_card(older, "Save bins")
    assert get_bin_by_class(daemon) == {"red": "Hot", "green": "Hot", "blue": "Cold"}
    assert [bin_["colour"] for bin_ in daemon.get("/api/layout")["bins"]] == colours
    expect(older.get_by_label("Title of red")).to_have_value("Reds")

    newer.get_by_label("Name of Warm").fill("Stale")
    click_after_debounce(newer.get_by_text("Save bins"))
    expect(newer.locator("dialog")).to_contain_text("the bin “Hot”")
    newer.keyboard.press("Escape")
    expect(newer.get_by_label("Name of Hot")).to_have_value("Hot")
    assert get_bin_by_class(daemon)["red"] == "Hot"


def test_a_stale_revision_is_refused(daemon):
    revision = daemon.get("/api/layout")["revision"]
    for expected_status in (200, 409):
        response = daemon.http.patch("/api/settings", params={"revision": revision}, json={"rotation": 90})
        assert response.status_code == expected_status
    assert daemon.http.put("/api/bins", params={"revision": revision}, json={"bins": []}).status_code == 409


def test_a_new_class_cannot_take_the_title_of_another(daemon):
    daemon.http.patch("/api/classes", json={"titles": {"red": "Coats"}}).raise_for_status()
    response = daemon.http.post("/api/classes/add", json={"name": "coats"})
    assert response.status_code == 400 and 'already a class "Coats"' in response.json()["error"]


def test_removing_a_class_that_a_bin_holds_names_the_bin(daemon):
    daemon.post("/api/classes", change="add", name="ties")
    daemon.http.patch("/api/settings", json={"bins": {"Formal": ["ties"]}}).raise_for_status()
    response = daemon.http.post("/api/classes", json={"change": "remove", "name": "ties"})
    assert response.status_code == 400 and 'in the bin "Formal"' in response.json()["error"]
    daemon.http.patch("/api/settings", json={"bins": BINS}).raise_for_status()
    daemon.post("/api/classes", change="remove", name="ties")


def test_a_swipe_scrolls_and_only_a_saved_mark_changes_the_table(daemon, browser):
    with open_touch_page(browser) as page:
        canvas = open_setup(page, daemon).locator("#live")
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        scroll_offset = page.evaluate("scrollY")
        swipe(page, (box["x"] + 20, box["y"] + box["height"] - 5), (box["x"] + 40, box["y"] - 60))
        wait_until(lambda: page.evaluate("scrollY") > scroll_offset)
        expect(page.locator("#table").get_by_text("Discard changes")).to_be_hidden()

        double_tap(page.locator("#turn"))
        double_tap(page.locator("#mark"))
        box = canvas.bounding_box()
        swipe(
            page,
            *(
                (box["x"] + x * box["width"], box["y"] + y * box["height"])
                for x, y in ((0.1, 0.2), (0.5, 0.9))
            ),
        )
        expect(page.locator("#table").get_by_text("Discard changes")).to_be_visible()
        assert daemon.get("/api/settings")["area"] == [0, 0, 1, 1]
        save_card(page, "Save table")
    settings = daemon.get("/api/settings")
    assert settings["rotation"] == 90 and settings["area"] == pytest.approx([0.2, 0.5, 0.9, 0.9], abs=0.02)


def test_a_mouse_marks_the_table_with_no_button_press(daemon, page):
    open_setup(page, daemon).get_by_role("link", name="Table", exact=True).click()
    expect(page.locator("#live")).to_have_attribute("width", "96")
    box = page.locator("#live").bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.9 * box["height"])
    page.mouse.up()
    save_card(page, "Save table")
    assert daemon.get("/api/settings")["area"] == pytest.approx([0.1, 0.2, 0.5, 0.9], abs=0.02)


def test_a_refused_model_can_be_forced_and_a_double_tap_goes_back_one(daemon, browser, tmp_path):
    first_id = daemon.get("/api/model")["model"]
    second_model = write_colour_model(tmp_path / "second.onnx")
    daemon.http.post("/api/deploy?force=true", content=second_model.read_bytes()).raise_for_status()
    second_id = daemon.get("/api/model")["model"]
    with open_touch_page(browser) as page:
        third_model = write_colour_model(tmp_path / "third.onnx", ("blue", "green", "red"))
        open_setup(page, daemon).set_input_files("#model-file", third_model)
        page.tap("#force")
        expect(page.locator("#model-result")).to_contain_text("forced")
        double_tap(page.locator("#rollback"), interval_milliseconds=250)
        expect(page.locator("#model-result")).to_contain_text("went back")
    assert daemon.get("/api/model")["model"] == second_id
    assert daemon.post("/api/rollback")["model"] == first_id


def test_double_taps_act_once_on_a_slow_network(daemon, browser):
    with open_touch_page(browser) as page:
        open_setup(page, daemon)
        set_network_latency(page, 300)
        double_tap(page.get_by_label("Remove Warm"))
        double_tap(page.locator("#add-bin"))
        page.get_by_label("Name of the new bin").fill("Spare")
        page.select_option("#bins select[name=red]", label="Spare")
        double_tap(page.get_by_text("Save bins"))
        page.get_by_label("Name of Cool").fill("Typed while saving")
        expect(page.locator("#toast")).to_have_text("Saved.")
        expect(page.get_by_label("Name of Typed while saving")).to_be_focused()
    assert get_bin_by_class(daemon)["red"] == "Spare" and len(daemon.get("/api/settings")["bins"]) == 2


def test_the_keyboard_edits_the_table_and_a_title_and_an_arrow_key_saves_nothing(daemon, page):
    open_setup(page, daemon).get_by_label("Left %").fill("25")
    page.keyboard.press("Enter")
    wait_until(lambda: page.title() and daemon.get("/api/settings")["area"] == [0.25, 0, 1, 1])
    page.locator("#bins select[name=red]").press("ArrowDown")
    page.get_by_label("Title of red").fill("<b>Reds</b>")
    page.keyboard.press("Enter")
    expect(page.locator("#bins")).to_contain_text("<b>Reds</b>")
    expect(page.get_by_label("Title of red")).to_be_focused()
    [event] = daemon.submit_images("red")
    assert (event["label"], event["bin"]) == ("red", "Warm")


def test_edits_outlast_a_restart_and_25_long_names_fit_small_screens(tmp_path, browser):
    labels = [f"{index}{'W' * 60}" for index in range(22)]
    model = write_colour_model(tmp_path / "model.onnx", attribute=True)
    with open_touch_page(browser) as page:
        with Daemon(tmp_path, model) as daemon:
            for label in labels:
                daemon.post("/api/classes", change="add", name=label)
            layout = daemon.get("/api/layout")
            open_setup(page, daemon).get_by_label("Name of Red").fill("Warm")
        page.get_by_text("Save bins").tap()
        expect(page.locator("#toast")).to_contain_text("not answering")
        with Daemon(tmp_path, port=daemon.port) as daemon:
            assert daemon.get("/api/layout") == layout
            save_card(page, "Save bins")
            assert get_bin_by_class(daemon)["red"] == "Warm"
            page.locator("#add-rule").tap()
            assert_accessible(page)
            for width, height in ((320, 640), (800, 480)):
                page.set_viewport_size({"width": width, "height": height})
                assert_no_horizontal_overflow(page)
            backup = daemon.http.get("/api/backup").content
            layout = daemon.get("/api/layout")
    with Daemon(tmp_path / "other", model) as other:
        other.http.post("/api/restore?setup=backup", content=backup).raise_for_status()
        restored = other.get("/api/layout")
    assert (restored["bins"], restored["classes"]) == (layout["bins"], layout["classes"])
