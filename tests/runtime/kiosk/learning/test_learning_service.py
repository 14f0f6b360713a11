import errno
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import pytest

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.kiosk.deployment import actions
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel, load_deployment
from edgeclf_runtime.kiosk.deployment.model_store import Deployment
from edgeclf_runtime.kiosk.services import learning
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.services.models import ModelService
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from tests.support.browser import browser, page  # noqa: F401
from tests.support.kiosk import Daemon, open_store, render_swatch
from tests.support.kiosk_storage import add_items, review_items
from tests.support.models import write_colour_model
from tests.support.tiny_siglip import write_tiny_siglip

COLOURS = ("red", "green", "blue", "grey")


@pytest.fixture
def directory(tmp_path):
    """A kiosk whose model lacks the class grey. Its 80 labelled items have no embeddings yet."""
    directory = DataDirectory(tmp_path / "data")
    actions.deploy_model(directory, write_colour_model(tmp_path / "m.onnx", embedding=True), "colours")
    review_items(directory, add_items(directory, COLOURS * 20))
    return directory


def load_model(directory):
    return load_deployment(directory, Deployment.read(directory), "onnxruntime", None)


@contextmanager
def open_service(directory):
    loaded = load_model(directory)
    model = ActiveModel(directory, loaded.deployment, loaded, "onnxruntime", None)
    with open_store(directory.root) as store:
        yield learning.LearningService(store, ModelService(directory, model, ChangeNotifier()), Event())


def test_retraining_from_the_page_survives_a_kill_and_rolls_back(tmp_path, directory, page):  # noqa: F811
    with Daemon(tmp_path) as daemon:
        original_id = daemon.get("/api/model")["model"]
        daemon.post("/api/classes", change="add", name="<b>boots</b>")
        page.goto(f"{daemon.url}/learning")
        page.locator("#missing li", has_text="<b>boots</b>").get_by_text("needs 10 more labels").wait_for()
        page.click("#retrain")
        page.locator("#versions").get_by_text("Trained on 80 labels: 0 in 100 wrong, down from").wait_for()
        retrained_id = daemon.get("/api/model")["model"]
        result = daemon.post("/api/retrain")
        assert not result["deployed"] and "No label has changed" in result["reason"]
    with Daemon(tmp_path, tmp_path / "m.onnx") as daemon:
        [item] = daemon.submit_images("grey")
        assert item["label"] == "grey" and item["model"] == retrained_id != original_id
        page.goto(f"{daemon.url}/learning")
        page.get_by_role("button", name="Go back to this").click()
        page.get_by_text("The earlier version is in use").wait_for()
        assert daemon.submit_images("grey")[0]["model"] == original_id
        assert "grey" not in daemon.get("/api/model")["labels"]
    assert len(list(directory.models.iterdir())) == 1


def test_idle_retraining_waits_for_a_quiet_table_and_respects_a_rollback(directory, monkeypatch):
    with open_service(directory) as service:
        service.run_idle_work()
        assert Deployment.read(directory).heads is None
        monkeypatch.setattr(learning, "RETRAINING_IDLE_SECONDS", 0)
        monkeypatch.setattr(learning, "_EMBEDDING_IDLE_SECONDS", 0)
        service.run_idle_work()
    assert load_model(directory).classifier.predict(render_swatch("grey")).label == "grey"
    refusal = actions.deploy_model(directory, write_colour_model(Path("old.onnx"), size=24), "old")
    assert "lacks classes that the active model has: grey" in refusal.reason
    actions.roll_back_model(directory)
    with open_service(directory) as service:
        service.run_idle_work()
    assert Deployment.read(directory).heads is None


def test_a_full_disk_or_a_damaged_file_leaves_working_heads(directory, monkeypatch):
    replace_file = Path.replace
    with open_service(directory) as service:
        for suffix in (".heads.json", "deployment.json"):

            def fail_to_replace(source, target, suffix=suffix):
                if str(target).endswith(suffix):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return replace_file(source, target)

            with monkeypatch.context() as patch, pytest.raises(EdgeclfError, match="No space"):
                patch.setattr(Path, "replace", fail_to_replace)
                service.retrain_heads()
            assert load_model(directory).labels == COLOURS[:3]
        assert service.retrain_heads().deployed
    directory.deployment.write_text("{")
    assert load_model(directory).labels == COLOURS
    Deployment.read(directory).get_heads_path(directory).write_text("{")
    loaded = load_model(directory)
    assert loaded.labels == COLOURS[:3] and "cannot be used" in loaded.warning


_EXIT_BEFORE_DEPLOYMENT_WRITE = """
import os, sys
from pathlib import Path
from edgeclf_runtime.kiosk.deployment.model_store import Deployment
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from tests.runtime.kiosk.learning.test_learning_service import open_service

write_deployment = Deployment.write
Deployment.write = lambda self, directory: os._exit(137) if self.heads else write_deployment(self, directory)
with open_service(DataDirectory(Path(sys.argv[1]))) as service:
    service.retrain_heads()
"""


def test_an_exit_between_the_heads_file_and_deployment_json_keeps_the_old_heads(directory, pytestconfig):
    """Like SIGKILL, `os._exit` runs no cleanup."""
    original = Deployment.read(directory)
    command = [sys.executable, "-c", _EXIT_BEFORE_DEPLOYMENT_WRITE, directory.root]
    assert subprocess.run(command, cwd=pytestconfig.rootpath, timeout=60).returncode == 137
    assert len(list(directory.models.glob("*.heads.json"))) == 1
    loaded = load_model(directory)
    assert loaded.deployment == original and loaded.labels == COLOURS[:3] and not loaded.warning
    with open_service(directory) as service:
        assert service.retrain_heads().deployed
    assert load_model(directory).labels == COLOURS


def test_general_takes_typed_classes_and_restarts_offline(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("EDGECLF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("EDGECLF_GENERAL_DIR", str(write_tiny_siglip(tmp_path / "siglip")))
    classes = tmp_path / "classes.toml"
    classes.write_text('[classes]\nhat = "hat"\nbag = "bag"\n')
    with Daemon(tmp_path, "general", "--classes", classes) as daemon:
        assert "general runs at 224 px" in daemon.log
        daemon.post("/api/classes", change="add", name="wellington boots")
        model = daemon.get("/api/model")
        assert model["labels"] == ["hat", "bag", "wellington boots"] and model["name"] == "general"
        refusal = cli("deploy", "general", "--classes", classes, "--url", daemon.url)
        assert refusal.code == 0 and "already in use" in refusal.out
    classes.write_text('[classes]\nhat = "a cap"\nmug = "mug"\n')
    offline = {"EDGECLF_GENERAL_DIR": "", "EDGECLF_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    with Daemon(tmp_path, "general", "--classes", classes, environment=offline) as daemon:
        assert daemon.submit_images("red")[0]["model"] == model["model"]
        assert daemon.get("/api/learning")["missing_labels"] == {"mug": 10}
        assert "general runs at" not in daemon.log
