import shutil
from types import SimpleNamespace

import pytest

import edgeclf
from edgeclf.fleet import downloads
from edgeclf.runs.run import WEIGHTS_FILE, Run
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.files import get_cache_directory
from tests.support.kiosk import Daemon
from tests.support.models import write_colour_model
from tests.support.pooling import LABELS, Shop, write_dataset

TOKEN = "pooling-token"
TINY_NETWORK = {"model": "mlp", "epochs": 1, "size": 8}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("encoder") / "colours.onnx", embedding=True)


@pytest.fixture(scope="module")
def front(tmp_path_factory, encoder):
    """A running kiosk that has merged red into green."""
    root = tmp_path_factory.mktemp("front")
    shop = Shop(root / "data", "earlier-name", LABELS * 10)
    with Daemon(root, encoder, "--name", "front", "--token", TOKEN) as daemon:
        daemon.http.headers["Authorization"] = f"Bearer {TOKEN}"
        daemon.post("/api/classes", change="merge", name="red", to="green")
        yield SimpleNamespace(daemon=daemon, url=daemon.url, path=shop.path, items=shop.items)


@pytest.fixture
def back(tmp_path):
    return Shop(tmp_path / "back", "back", LABELS * 10)


def get_labels(run_path):
    return {sample.name.removeprefix("item "): sample.label for sample in Run.open(run_path).read_images()[1]}


def get_given_labels(*shops):
    return {item.id: item.prediction.label for shop in shops for item in shop.items}


def test_a_pooled_run_reports_each_source_and_works_offline(cli, encoder, back, tmp_path):
    shop = Shop(tmp_path / "kiosk" / "data", "side", LABELS * 10)
    for item in shop.items:
        if item.split == "test":
            shop.set_label(item, "blue" if item.prediction.label == "red" else "red")
    photos = write_dataset(tmp_path / "photos", 7)
    (tmp_path / "token.txt").write_text(TOKEN)
    with Daemon(tmp_path / "kiosk", encoder, "--name", "side", "--token", TOKEN) as daemon:
        arguments = (back.path, daemon.url, photos, "--from", encoder, "--token-file", "token.txt")
        result = cli("train", *arguments, "--out", "run", "--json").json
    accuracies = {name: (row["kind"], row["test_accuracy"]) for name, row in result["sources"].items()}
    assert accuracies == {"back": ("kiosk", 1), "photos": ("dataset", 1), "side": ("kiosk", 0)}
    assert result["sources"]["side"]["test_count"] == sum(item.split == "test" for item in shop.items)
    assert "<bdi>side</bdi></td><td>kiosk</td>" in (tmp_path / "run" / "report.html").read_text()
    assert not any(TOKEN.encode() in path.read_bytes() for path in (tmp_path / "run").iterdir())

    shutil.rmtree(shop.path)
    edgeclf.export("run")
    assert cli("verify", "run").code == 0
    assert edgeclf.evaluate("run").accuracy == result["test_accuracy"]
    assert any(
        line.split()[:2] == ["side", "kiosk"] for line in cli("train", "--from", "run").out.splitlines()
    )
    with pytest.raises(InputError, match=f"cannot read the kiosk {daemon.url}"):
        edgeclf.train([back.path, daemon.url], from_run=encoder, token=TOKEN)


def test_the_order_and_the_form_of_the_sources_do_not_change_the_weights(front, back, tmp_path):
    (tmp_path / "kiosks.txt").write_text(front.url)
    first = edgeclf.train([front.path, back.write_backup(tmp_path / "back.zip")], **TINY_NETWORK)
    second = edgeclf.train(back.path, kiosks="kiosks.txt", token=TOKEN, **TINY_NETWORK)
    assert (first.run / WEIGHTS_FILE).read_bytes() == (second.run / WEIGHTS_FILE).read_bytes()
    assert get_labels(second.run) == get_given_labels(front, back)
    assert edgeclf.train(resume=second.run, epochs=1).sources.keys() == {"front", "back"}


@pytest.mark.parametrize("is_merging_kiosk_first", [True, False])
def test_a_second_kiosk_is_pooled_with_a_parent_runs(front, back, encoder, is_merging_kiosk_first):
    paths = (front.path, back.path) if is_merging_kiosk_first else (back.path, front.path)
    parent = edgeclf.train(paths[0], from_run=encoder)
    assert get_labels(edgeclf.train(paths[1], from_run=parent.run).run) == get_given_labels(front, back)


def test_newer_sources_override_a_parent_runs(front, back, encoder, tmp_path):
    old_backup = back.write_backup(tmp_path / "old.zip")
    photos = write_dataset(tmp_path / "photos", 7)
    parent = edgeclf.train([front.path, old_backup, photos], from_run=encoder)
    back.delete_item(back.items[0])
    corrected = shutil.copytree(photos, tmp_path / "corrected")
    (corrected / "red" / "0.jpg").rename(corrected / "blue" / "moved.jpg")
    run = Run.open(edgeclf.train([back.path, corrected], from_run=parent.run).run)
    labels = get_labels(run.path)
    assert back.items[0].id not in labels and len(labels) == 30 + 29 + 21
    assert labels["corrected/blue/moved.jpg"] == "blue"
    assert run.read_splits_by_hash().items() <= Run.open(parent.run).read_splits_by_hash().items() | {
        (key, "train")
        for key in Run.open(parent.run).read_splits_by_hash()
        if key not in run.read_images()[0]
    }

    old_backup.unlink()
    with pytest.raises(InputError, match=r"old\.zip, which is gone"):
        edgeclf.train(corrected, from_run=parent.run)
    assert "back" in edgeclf.train(back.path, from_run=parent.run).sources


def test_a_moved_source_is_named_and_can_be_relocated(front, back, encoder, tmp_path):
    run = edgeclf.train([front.path, back.path], from_run=encoder).run
    (tmp_path / "archive").mkdir()
    back.path.rename(tmp_path / "archive" / "back")
    with pytest.raises(InputError, match=f'no data "{back.path}"'):
        edgeclf.export(run)
    edgeclf.export(run, data=tmp_path / "archive")
    assert edgeclf.evaluate(run).count == sum(item.split == "test" for item in front.items + back.items)


@pytest.mark.parametrize("limit", ["MAX_BACKUP_BYTES", "MIN_FREE_BYTES", "truncated"])
def test_a_failed_download_keeps_the_earlier_one(front, encoder, monkeypatch, limit):
    monkeypatch.setenv("EDGECLF_TOKEN", TOKEN)
    assert edgeclf.train(front.url, from_run=encoder).labels == ("blue", "green")
    [path] = get_cache_directory().glob("kiosks/*/front.zip")
    content = path.read_bytes()
    if limit == "truncated":
        monkeypatch.setattr(
            downloads.RemoteKiosk, "stream_backup", lambda _: (part for part in [content[:-99]])
        )
    else:
        monkeypatch.setattr(downloads, limit, 1000 if limit == "MAX_BACKUP_BYTES" else 2**62)
    with pytest.raises(InputError, match=f"cannot read the kiosk {front.url}: its (backup|reply)"):
        edgeclf.train(front.url, from_run=encoder)
    assert [entry.read_bytes() for entry in path.parent.iterdir()] == [content]


def test_a_refused_token_stops_the_command(front, back, encoder):
    with pytest.raises(InputError, match=f"{front.url}: it needs its token"):
        edgeclf.train([front.url, back.path], from_run=encoder, token="incorrect-token")


def test_a_restore_reports_the_items_that_a_merge_relabels(encoder, back, front, tmp_path):
    def restore(archive, setup):
        return daemon.http.post(f"/api/restore?setup={setup}", content=archive).json()["relabelled"]

    expected = [{"label": "red", "counted_as": "green", "items": 10}]
    other = Shop(tmp_path / "other", "other", LABELS * 10)
    with Daemon(tmp_path / "kiosk", encoder) as daemon:
        assert restore(back.write_backup(tmp_path / "back.zip").read_bytes(), "keep") == []
        assert restore(front.daemon.http.get("/api/backup").content, "backup") == expected
        assert restore(other.write_backup(tmp_path / "other.zip").read_bytes(), "keep") == expected
    run = edgeclf.train([daemon.data, front.path], from_run=encoder).run
    assert get_labels(run) == get_given_labels(front, back, other)
