"""Review and Teach in Chromium."""

import pytest

from tests.support.browser import assert_accessible, click_after_debounce, double_tap, open_touch_page

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
expect.set_options(timeout=20_000)


@pytest.fixture
def page(browser):
    with open_touch_page(browser, 800, 480) as page:
        yield page


@pytest.fixture(autouse=True)
def reset_daemon(daemon):
    yield
    while step := daemon.get("/api/undo/latest"):
        daemon.post("/api/undo", action=step["action"])
    if item_ids := [item["id"] for item in daemon.get("/api/items")]:
        daemon.post("/api/delete", ids=item_ids)
    daemon.http.patch("/api/settings", json={"spot_checks": 0, "bins": {}, "titles": {}}).raise_for_status()


def choose_in_dialog(button, value):
    click_after_debounce(button)
    button.page.select_option("dialog select", value)
    click_after_debounce(button.page.locator("dialog .primary"))


def test_an_outdated_review_page_keeps_newer_labels(page, daemon):
    daemon.http.patch("/api/settings", json={"spot_checks": 1}).raise_for_status()
    item_ids = [line["id"] for line in daemon.submit_images("red", "red", "red")]
    tapped_id, deleted_id, _ = item_ids
    page.goto(f"{daemon.url}/review")
    expect(page.locator("#grid button")).to_have_count(3)
    daemon.post(f"/api/items/{tapped_id}/label", label="blue")
    daemon.post("/api/delete", ids=[deleted_id])
    page.click("#select-all")
    page.click("#confirm")
    expect(page.locator("#toast")).to_contain_text("Labelled 1 item. Left 2 items unchanged")
    assert [daemon.get_label(item_id) for item_id in item_ids] == ["blue", None, "red"]
    quality = daemon.get("/api/quality")
    assert (quality["spot_checks"], quality["accuracy"]) == (1, 0)

    expect(page.locator("#grid button")).to_have_count(0)
    page.select_option("#view", label="Labelled: Blue")
    page.click(f"#grid [data-item='{tapped_id}']")
    choose_in_dialog(page.locator("#relabel"), "green")
    expect(page.locator("#toast")).to_have_text("Labelled 1 item.")
    assert daemon.get_label(tapped_id) == "green"


def test_review_labels_deletes_and_changes_classes(page, daemon):
    daemon.submit_images("red", "red", "grey", "blue")
    page.goto(f"{daemon.url}/review")
    tiles = page.locator("#grid button")
    expect(tiles).to_have_count(4)
    with page.expect_response("**/api/items?*"):
        page.select_option("#view", label="Unlabelled")
    expect(tiles.first).to_contain_text("Blue")
    tiles.nth(2).click()
    tiles.nth(3).click(modifiers=["Shift"])
    page.click("#confirm")
    expect(tiles).to_have_count(2)
    page.click("#select-all")
    page.click("#delete")
    expect(tiles).to_have_count(0)
    page.click("#undo")
    expect(tiles).to_have_count(2)
    tiles.nth(1).click()  # The selection outlasts adding the class that it needs.
    page.get_by_label("Another class").fill("grey")
    page.keyboard.press("Enter")
    expect(page.locator("#add-result")).to_contain_text("grey can be tapped")
    expect(page.locator("#classes li")).to_have_count(4)
    choose_in_dialog(page.locator("#relabel"), "grey")
    expect(tiles).to_have_count(1)
    choose_in_dialog(page.get_by_role("group", name="grey").get_by_text("Merge"), "green")
    expect(page.locator("#classes li")).to_have_count(3)
    click_after_debounce(page.get_by_role("group", name="red").get_by_text("Rename"))
    page.keyboard.type("scarlet\n")
    expect(page.locator("#classes")).to_contain_text("was red")
    assert [item["human_label"] for item in daemon.get("/api/items")] == [None, "green", "scarlet", "scarlet"]


def test_select_all_takes_every_item_and_deleted_items_come_back_after_a_reload(page, daemon):
    daemon.submit_images(*["red"] * 45)
    toast = page.locator("#toast")
    page.goto(f"{daemon.url}/review")
    expect(page.locator("#grid button")).to_have_count(40)
    double_tap(page.locator("#select-all"))
    expect(page.locator("#selection")).to_have_text("45 items selected, 5 of them not shown yet.")
    page.tap("#delete")
    expect(toast).to_have_text("Deleted 45 items.")
    page.reload()
    expect(page.locator("#undo")).to_contain_text("deleting 45 items")
    page.select_option("#view", label="Deleted")
    page.locator("#grid button").first.tap()
    page.tap("#undelete")
    expect(toast).to_have_text("Brought back 1 item.")
    expect(page.locator("#grid button")).to_have_count(40)
    page.locator("#grid button").first.tap()
    click_after_debounce(page.locator("#erase"))
    click_after_debounce(page.locator("dialog .primary"))
    expect(page.locator("#grid .no-image")).to_have_count(1)
    assert len(daemon.get("/api/items")) == 1


def test_remove_acts_once_and_a_merge_needs_its_button(page, daemon):
    for name in ("aa", "ab"):
        daemon.post("/api/classes", change="add", name=name)
    rows = page.locator("#classes li")
    page.goto(f"{daemon.url}/review")
    double_tap(page.get_by_role("group", name="aa").get_by_text("Remove"), interval_milliseconds=250)
    expect(rows).to_have_count(4)
    page.wait_for_selector("html:not([data-debouncing])")
    page.get_by_role("group", name="ab").get_by_text("Merge").press("Enter")
    page.keyboard.press("ArrowDown")
    assert_accessible(page)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    assert sorted(entry["name"] for entry in daemon.get("/api/classes")) == ["ab", "blue", "green", "red"]


def test_a_link_scrolls_to_the_classes_which_are_in_title_order_and_a_rename_keeps_a_title(page, daemon):
    daemon.submit_images(*["red"] * 11)
    daemon.http.patch("/api/classes", json={"titles": {"red": "Aprons"}}).raise_for_status()
    page.goto(f"{daemon.url}/review#classes")
    expect(page.locator("#classes li")).to_contain_text(["Aprons", "Blue", "Green"])
    expect(page.locator("#classes li").first).to_be_in_viewport()
    page.get_by_role("group", name="Aprons").get_by_text("Rename").tap()
    page.keyboard.type("pinafore\n")
    expect(page.locator("#toast")).to_have_text("Renamed. Its title is still “Aprons”.")


def test_teach_loads_after_a_restart_and_reports_a_class_with_no_bin(page, daemon):
    daemon.http.patch("/api/settings", json={"bins": {"Warm": ["red"]}}).raise_for_status()
    page.route("**/api/learning", lambda route: route.abort(), times=1)
    page.goto(f"{daemon.url}/learning")
    for name, expected_text in [
        ("ties", "until you give it a bin"),
        ("RED", "Red is already one of the classes"),
    ]:
        page.get_by_label("Another class").fill(name)
        click_after_debounce(page.get_by_role("button", name="Add"))
        expect(page.locator("#add-result")).to_contain_text(expected_text)
    expect(page.locator("#versions")).to_contain_text("In use")
