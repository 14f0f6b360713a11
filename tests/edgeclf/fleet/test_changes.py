from collections import Counter
from pathlib import Path

import pytest

import edgeclf
from edgeclf.fleet.versions import ModelQuery, Version, read_history, select_common_versions
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.deployment import actions
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from tests.support.broker import find_free_port
from tests.support.kiosk import Daemon
from tests.support.models import write_colour_model


def write_models(directory):
    return [write_colour_model(directory / f"v{number}.onnx", size=16 + number) for number in (1, 2, 3)]


def test_two_kiosks_end_on_one_model_although_one_missed_a_deployment(cli, tmp_path):
    v1, v2, v3 = write_models(tmp_path)
    Path("a.token").write_text("correct-horse")
    ports = find_free_port(), find_free_port()
    urls = [f"127.0.0.1:{port}" for port in ports]
    Path("kiosks.csv").write_text(f"url,token file\n{urls[0]},a.token\n{urls[1]},\n")

    def run_command(*arguments):
        return cli(*arguments, "--kiosks", "kiosks.csv", "--json")

    def list_models():
        return [kiosk["model"] for kiosk in run_command("status").json["kiosks"]]

    front_options = ("--name", "front", "--token-file", "a.token", "--spot-checks", "0")
    with Daemon(tmp_path / "a", v1, *front_options, port=ports[0]) as first:
        with Daemon(tmp_path / "b", v1, port=ports[1]):
            assert run_command("deploy", v2, "--force").code == 0
        partial = run_command("deploy", v3, "--force")
        assert (partial.code, partial.json["differing"]) == (1, [urls[1]])
        assert run_command("rollback").code == 1
        assert (run_command("status").code, list_models()) == (1, ["v3.onnx", None])

        with Daemon(tmp_path / "b", "--name", "back", port=ports[1]):
            first.submit_images("red", "red", "blue")
            status = run_command("status")
            assert (status.code, status.json["same_model"]) == (0, False)
            front = status.json["kiosks"][0]
            assert (front["name"], front["version"], front["health"]) == ("front", edgeclf.__version__, "ok")
            assert Counter(front["bins"]) == Counter(red=2, blue=1)
            table = cli("status", "--kiosks", "kiosks.csv").out
            assert "red 2" in table and "blue 1" in table
            assert "back" in table and "not all on one model" in table

            missing = run_command("rollback", "--to", v3)
            assert (missing.code, missing.json["differing"]) == (2, [urls[1]])
            assert (run_command("rollback").code, list_models()) == (0, ["v2.onnx"] * 2)
            for _ in range(2):
                assert (run_command("rollback", "--to", "v1").code, list_models()) == (0, ["v1.onnx"] * 2)
            assert "no earlier model in common" in run_command("rollback").err


def test_a_name_that_two_models_share_is_refused_and_an_id_is_not(cli, tmp_path):
    directory = DataDirectory(tmp_path / "data")
    for path in write_models(tmp_path):
        actions.deploy_model(directory, path, "model.onnx", force=True)
    history = read_history(directory)
    assert "give the id" in cli("rollback", "--data-dir", directory.root, "--to", "model.onnx").err
    assert cli("rollback", "--data-dir", directory.root, "--to", history[2].id[:8]).code == 0
    assert read_history(directory) == history[2:]


def test_a_rollback_keeps_the_heads_that_a_shop_trained_on_the_earlier_model():
    old, retrained, new = Version("a", "v1", "a", 1), Version("h", "v1", "a", 2), Version("b", "v2", "b", 1)
    assert select_common_versions([[new, retrained, old], [new, old]]) == [retrained, old]
    assert select_common_versions([[retrained, old], [new, old]]) == [retrained, old]
    assert ModelQuery("v1").select_version([new, retrained, old]) == retrained
    with pytest.raises(InputError, match="only v2"):
        ModelQuery("v1", file_hash="other").select_version([new, old])
