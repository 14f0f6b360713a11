"""From a kiosk with no model, through training, to a deployment on its pages."""

import threading
from pathlib import Path

import pytest

from tests.support.kiosk import Daemon, wait_until
from tests.support.models import write_colour_model
from tests.support.screen import submit_and_wait

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
expect.set_options(timeout=20_000)


def test_a_kiosk_is_taught_from_nothing_and_then_improved_safely(page, cli, tmp_path):
    pytest.importorskip("torch", reason="training needs the train extra")
    Path("classes.toml").write_text('[classes]\nred = "red cloth"\nblue = "blue cloth"')
    with Daemon(tmp_path, "--classes", "classes.toml", "--spot-checks", 0) as daemon:
        page.goto(daemon.url)
        for colour in ("red", "blue") * 4:
            submit_and_wait(page, daemon, colour)
            expect(page.locator("#headline")).to_have_text("What is this?")
            page.click(f"#classes [value={colour}]")
            expect(page.locator("#headline")).to_have_text(colour.title())
        # The rest are the same request as the button's, without a person's pause before each.
        for colour in ("red", "blue"):
            for line in daemon.submit_images(*[colour] * 26):
                daemon.post(f"/api/items/{line['id']}/label", label=colour)

        trained = cli("train", daemon.data, "--model", "cnn", "--size", 32, "--epochs", 30, "--out", "run")
        assert trained.code == 0, trained.err
        assert cli("export", "run").code == 0

        finished, fed_colours = threading.Event(), []

        def feed_images():
            while not finished.wait(0.1):
                daemon.write_image("red")
                fed_colours.append("red")

        def upload_model(path):
            page.set_input_files("#model-file", path)
            return expect(page.locator("#model-result"))

        feeder = threading.Thread(target=feed_images)
        feeder.start()
        try:
            wait_until(lambda: len(daemon.events) > 60)
            page.click("nav >> text=Setup")
            upload_model("run/model.onnx").to_contain_text("is deployed")
            trained_hash = wait_until(lambda: daemon.events[-1]["model"])
            expect(page.locator("#force")).to_be_hidden()
            upload_model(write_colour_model(tmp_path / "worse.onnx", ("blue", "green", "red")))
            expect(page.locator("#force")).to_be_visible()  # Only a refused deploy offers it.
            assert daemon.get("/api/model")["model"] == trained_hash
            page.click("#force")
            wait_until(lambda: daemon.events[-1]["label"] == "blue")
            expect(page.locator("#model-result")).to_contain_text("forced")
            page.click("#rollback")
            wait_until(lambda: daemon.events[-1]["model"] == trained_hash)
        finally:
            finished.set()
            feeder.join()
        wait_until(lambda: len(daemon.events) == 60 + len(fed_colours))
        assert [item["id"] for item in daemon.get("/api/items", limit=9999)] == [
            event["id"] for event in daemon.events[::-1]
        ]
        assert [line["label"] for line in daemon.submit_images("red", "blue")] == ["red", "blue"]
