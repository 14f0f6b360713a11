"""A class's bin, through changes of the class."""

import json

from tests.support.kiosk import Daemon, open_store


def test_a_separated_class_has_a_bin_after_an_earlier_version_saved_the_bins(tmp_path, model):
    with open_store(tmp_path / "data") as store:
        store.change_classes(lambda registry: registry.merge_class("green", "blue", ("red", "green", "blue")))
    page_settings = {"bins": {"Warm": ["red"], "Cool": ["blue"]}}
    document = {"format_version": 1, "kiosk_id": "cd0605", "config": {}, "page": page_settings}
    (tmp_path / "data" / "settings.json").write_text(json.dumps(document))
    with Daemon(tmp_path, model) as daemon:
        daemon.post("/api/classes", change="separate", name="green")
        assert daemon.submit_images("green")[0]["bin"] == "Cool"
