"""History's totals, accuracy and download, through the API and in Chromium."""

import csv
import io
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from edgeclf_runtime.kiosk.services.history import has_accuracy_dropped
from edgeclf_runtime.kiosk.storage import rows
from edgeclf_runtime.kiosk.storage.records import Item, LabelReason, LabelState
from edgeclf_runtime.loading import read_model
from tests.support.browser import (
    assert_accessible,
    assert_no_horizontal_overflow,
    open_page,
    set_network_latency,
)
from tests.support.kiosk import Daemon, make_sure_prediction, open_store

LONG_TITLE = "W" * 80
START_TIME = datetime(2025, 1, 1, 20, 30, tzinfo=UTC)


def store_spot_checks(path, model):
    """480 correct and then 20 wrong, ten a day. Item 7 has a later day, as after a restore."""
    model_id = read_model(model).hash
    with open_store(path) as store, store.open_transaction() as db:
        for index in range(520):
            time = START_TIME + timedelta(days=40 if index == 7 else index // 10)
            label = "red" if index < 500 else "blue"
            prediction = make_sure_prediction("red", "spot_check", model=model_id)
            state = LabelState(label, label, LabelReason.SPOT_CHECK, answered=True)
            day = (time + timedelta(hours=9)).date().isoformat()
            rows.insert_item(
                db, Item(f"{index:032x}", time.isoformat(), day, 0, prediction, "train", 0.5, 0, state)
            )


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, model):
    root = tmp_path_factory.mktemp("history")
    store_spot_checks(root / "data", model)
    with Daemon(root, model, "--name", "front", "--spot-checks", 0, environment={"TZ": "JST-9"}) as daemon:
        confirmed, corrected, deleted, _ = daemon.submit_images("red", "red", "green", "grey")
        daemon.post(f"/api/items/{confirmed['id']}/label", label="red")
        daemon.post(f"/api/items/{corrected['id']}/label", label="green")
        daemon.post("/api/delete", ids=[deleted["id"]])
        daemon.post("/api/classes", change="rename", name="red", to="scarlet")
        daemon.submit_images("red")
        daemon.http.patch("/api/classes", json={"titles": {"green": LONG_TITLE}}).raise_for_status()
        yield daemon


def read_csv(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_totals_and_correctness_follow_a_rename(daemon):
    totals = daemon.get("/api/totals", days=1)
    assert {bin_["title"]: bin_["items"] for bin_ in totals["bins"]} == {
        "Scarlet": 2,
        LONG_TITLE: 1,
        "Ask": 1,
    }
    assert {entry["name"]: entry["items"] for entry in totals["classes"]} == {
        "scarlet": 2,
        "green": 1,
        None: 1,
    }
    *_, corrected, confirmed = daemon.get("/api/items", days=1)
    assert (confirmed["label"], confirmed["current_label"], confirmed["correct"]) == ("red", "scarlet", True)
    assert (corrected["bin"], corrected["current_bin"], corrected["correct"]) == ("red", "green", False)


@pytest.mark.parametrize(
    ("query", "item_count"),
    [
        ({}, 524),
        ({"day": "2025-01-02"}, 9),
        ({"first_day": "2025-02-10", "last_day": "2025-02-11"}, 21),
        ({"last_day": "2025-01-03"}, 19),
        ({"day": "2001-01-01"}, 0),
    ],
)
def test_totals_items_and_both_downloads_agree_for_any_range(daemon, query, item_count):
    items = daemon.get("/api/items", limit=100_000, **query)
    totals = daemon.get("/api/totals", **query)
    assert len(items) == totals["items"] == sum(period["items"] for period in totals["periods"]) == item_count
    history = read_csv(daemon.http.get("/api/history.csv", params=query).content)
    records = read_csv(daemon.http.get("/api/items.csv", params=query).content)
    assert [row["Item id"] for row in history] == [item["id"] for item in reversed(items)]
    assert [(row["id"], row["kiosk"]) for row in records] == [(row["Item id"], "front") for row in history]
    for column, key in (("Bin", "bins"), ("Class", "classes")):
        assert Counter(row[column] for row in history) == {
            entry["title"]: entry["items"] for entry in totals[key]
        }


@pytest.mark.parametrize(
    "query", ["day=soon", "days=0", "day=2025-01-01&days=2", "first_day=2025-02-01&last_day=2025-01-01"]
)
def test_an_invalid_range_is_refused(daemon, query):
    assert daemon.http.get(f"/api/totals?{query}").status_code == 400


def test_a_limit_is_exact_across_pages(daemon):
    assert [len(daemon.get("/api/items", limit=limit)) for limit in (0, 500, 501)] == [0, 500, 501]


def test_a_drop_is_reported_and_chance_errors_seldom_are(daemon):
    accuracy = daemon.get("/api/accuracy")
    assert (accuracy["overall"]["accuracy"], accuracy["recent"]["accuracy"]) == (0.96, 0)
    assert accuracy["has_dropped"] and "edgeclf_accuracy_dropped 1" in daemon.http.get("/metrics").text
    assert has_accuracy_dropped(
        [index % 7 != 0 for index in range(100)] + [index % 50 != 0 for index in range(400)]
    )
    generator = random.Random(0)
    trials = [[generator.random() < 0.95 for _ in range(500)] for _ in range(100)]
    assert sum(map(has_accuracy_dropped, trials)) <= 2


def test_the_page_matches_its_download_in_another_time_zone_and_fits_320_pixels(daemon, browser):
    expect = pytest.importorskip("playwright.sync_api").expect
    with open_page(browser, 320, 640, has_touch=True, timezone_id="America/New_York") as page:
        page.route("**/api/totals?*", lambda route: route.abort(), times=1)  # As during a restart.
        page.goto(f"{daemon.url}/history")
        expect(page.locator("#items tbody tr")).to_have_count(4, timeout=15_000)
        expect(page.locator("#drop")).to_contain_text("0 of the last 20 spot checks")
        expect(page.locator("#accuracy")).to_have_text("0%")
        with page.expect_download() as download:
            page.locator("#csv").tap()
        displayed = page.locator("#items tbody tr").evaluate_all(
            "rows => rows.map(row => [1, 2, 3].map(index => row.cells[index].firstChild.data))"
        )
        history = read_csv(download.value.path().read_bytes())
        assert displayed == [[row["Time"], row["Bin"], row["Class"]] for row in reversed(history)]

        set_network_latency(page, 200)
        page.get_by_text("7 days").press("Enter")
        page.get_by_text("All days").press("Enter")
        expect(page.locator("#total")).to_have_text("524 items")
        expect(page.locator("#items tbody tr").nth(4)).to_contain_text("05:30:00")
        assert_no_horizontal_overflow(page)
        assert_accessible(page)
        page.fill("#last-day", "2025-01-03")
        expect(page.locator("#total")).to_have_text("19 items")
        page.emulate_media(media="print")
        expect(page.locator("#bin-totals")).to_be_visible()
        expect(page.locator("#items")).to_be_hidden()
