"""Attributes, bins by rule, review order and drift, on one daemon whose model has an embedding."""

import csv
import io

import numpy as np
import pytest

from edgeclf_runtime.kiosk.storage.training_data import read_kiosk_data
from tests.support.browser import click_after_debounce
from tests.support.kiosk import Daemon, encode_jpeg, render_swatch, wait_until
from tests.support.models import write_colour_model

DARK_RED = (200, 30, 30)
MID_RED = (254, 64, 64)  # Its channel sum is at the boundary between the two shades.
MID_BLUE = (64, 64, 254)
RULE = {"classes": ["red"], "attributes": {"shade": "light"}}


@pytest.fixture
def daemon(tmp_path):
    model = write_colour_model(tmp_path / "model.onnx", attribute=True)
    with Daemon(tmp_path, model, "--spot-checks", 0) as daemon:
        yield daemon


@pytest.fixture
def expect():
    expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
    expect.set_options(timeout=20_000)
    return expect


def submit_colours(daemon, *colours):
    before = len(daemon.events)
    for index, colour in enumerate(colours, before):
        partial = daemon.inbox / ".partial"
        partial.write_bytes(encode_jpeg(np.full((16, 16, 3), colour)))
        partial.rename(daemon.inbox / f"{index:06}.jpg")
    wait_until(lambda: len(daemon.events) >= before + len(colours))
    return daemon.events[before:]


def test_attributes_reach_every_output_and_survive_a_restore(daemon, tmp_path):
    daemon.http.patch("/api/settings", json={"bins": {"Pink": RULE}}).raise_for_status()
    dark, uncertain = submit_colours(daemon, DARK_RED, MID_RED)
    assert dark["attributes"] == {
        "shade": {"label": "dark", "confidence": pytest.approx(1, abs=0.01), "sure": True}
    }
    assert [dark["bin"], uncertain["bin"]] == ["red", "ask"]
    assert daemon.http.post("/api/classify", content=render_swatch("red")).json()["attributes"]["shade"][
        "sure"
    ]

    path = f"/api/items/{uncertain['id']}/label"
    for body in ({}, {"attributes": {"shade": "pale"}}, {"attributes": {"size": "big"}}, {"attributes": {}}):
        assert daemon.http.post(path, json=body).status_code == 400
    daemon.post(path, attributes={"shade": "light"})
    daemon.post("/api/review", labels={dark["id"]: "red"}, attributes={dark["id"]: {"shade": "dark"}})
    items = daemon.get("/api/items")
    assert [(item["sorted_into"], item["human_label"], item["human_attributes"]) for item in items] == [
        ("Pink", None, {"shade": "light"}),
        ("red", "red", {"shade": "dark"}),
    ]
    rows = list(csv.DictReader(io.StringIO(daemon.http.get("/api/items.csv").text)))
    assert [row["shade.human_label"] for row in rows] == ["dark", "light"]
    assert rows[0]["shade.label"] == "dark"

    backup_path = tmp_path / "backup.zip"
    backup_path.write_bytes(daemon.http.get("/api/backup").content)
    assert [item.attributes for item in read_kiosk_data(backup_path).items] == [
        {"shade": "dark"},
        {"shade": "light"},
    ]
    with Daemon(tmp_path / "other", "--name", items[0]["kiosk"]) as other:
        other.http.post("/api/restore", content=backup_path.read_bytes()).raise_for_status()
        assert other.get("/api/items") == items
        assert other.get("/api/settings") == daemon.get("/api/settings")


def test_a_rule_is_set_up_and_the_screen_asks_only_for_its_attribute(daemon, page, expect):
    page.set_viewport_size({"width": 800, "height": 480})
    page.goto(f"{daemon.url}/setup")
    page.click("#add-rule:not([hidden])")
    page.fill(".rule-name", "Pink")
    page.select_option("#rules [name=shade]", "light")
    page.check("#rules [value=red]")
    page.click("text=Save bins")
    expect(page.locator("#toast")).to_have_text("Saved.")
    assert RULE.items() <= daemon.get("/api/settings")["bins"]["Pink"].items()

    page.goto(daemon.url)
    headline = page.locator("#headline")
    submit_colours(daemon, MID_BLUE)
    expect(headline).to_have_text("Blue")
    expect(page.locator("#choices")).to_be_hidden()
    page.wait_for_selector("#classes [aria-disabled=false]")
    page.click("#classes [value=red]")
    expect(headline).to_have_text("Which shade?")
    page.click("#choices >> text=light")
    expect(headline).to_have_text("Pink")
    page.keyboard.press("j")
    expect(headline).to_have_text("Red")
    page.keyboard.press("u")
    expect(headline).to_have_text("Pink")
    expect(page.locator("#counts")).to_contain_text("Pink 1")


def test_review_ranks_items_flags_a_wrong_label_and_history_reports_drift(daemon, page, expect):
    generator = np.random.default_rng(0)

    def sample_colours(count, offset=(0, 0, 0)):
        return 170 * np.eye(3)[np.arange(count) % 3] + generator.integers(10, 30, (count, 3)) + offset

    events = submit_colours(daemon, *sample_colours(90), (120, 120, 120))
    assert daemon.get("/api/quality")["drift"] is False
    daemon.post("/api/review", labels={event["id"]: event["label"] for event in events[1:30]})
    daemon.post("/api/review", labels={events[0]["id"]: "blue"})
    page.goto(f"{daemon.url}/review")
    tiles = page.locator("#grid button")
    expect(tiles.first).to_have_attribute("data-item", events[-1]["id"])
    page.click("#more")
    expect(tiles).to_have_count(61)
    page.click("#suspects button")
    expect(tiles).to_have_count(1)
    expect(tiles).to_contain_text("looks like Red")
    tiles.click()
    page.click("#relabel")
    page.select_option("dialog select", "shade: dark")
    click_after_debounce(page.locator("dialog .primary"))
    expect(tiles).to_contain_text("✓ dark")
    click_after_debounce(tiles)
    page.click("#confirm")
    expect(tiles).to_have_count(0)

    submit_colours(daemon, *sample_colours(40, offset=(50, 20, 0)))
    page.click("nav >> text=History")
    expect(page.locator("#warnings")).to_contain_text("look different")
    assert 'edgeclf_warning{kind="drift"} 1' in daemon.http.get("/metrics").text
