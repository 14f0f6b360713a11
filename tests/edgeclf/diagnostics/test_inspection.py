import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.data import make_photo, write_class_directories
from tests.support.models import write_colour_model


def test_clean_data(cli):
    write_class_directories("d", hat=12, shoe=10)
    summary = cli("inspect", "d", "--json").json
    assert (summary["count"], summary["classes"], summary["problems"]) == (22, {"hat": 12, "shoe": 10}, [])
    assert summary["sizes"]["median"] == [96, 80]
    assert "No problems found" in cli("inspect", "d").out


def test_every_problem_has_its_location(cli):
    write_class_directories("d/train", hat=22, shoe=2)
    Path("d/test/hat").mkdir(parents=True)
    for original, copy in (
        ("0", "test/hat/leak"),
        ("1", "train/hat/twin"),
        ("2", "train/shoe/0"),
        ("3", "loose"),
    ):
        shutil.copy(f"d/train/hat/{original}.jpg", f"d/{copy}.jpg")
    Path("d/train/hat/3.jpg").write_bytes(b"")
    problems = cli("inspect", "d", "--json").json["problems"]
    assert {problem["kind"]: problem["where"] for problem in problems} == {
        "unreadable": "train/hat/3.jpg",
        "no-label": "loose.jpg",
        "duplicate": "train/hat/1.jpg",
        "duplicate-across-splits": "test/hat/leak.jpg",
        "conflicting-labels": "train/hat/2.jpg",
        "small-class": "shoe",
        "imbalance": "shoe",
        "class-missing": "shoe",
    }
    assert "train/hat/1.jpg: the same image as train/hat/twin.jpg" in cli("inspect", "d").out


def test_a_tables_problems_have_their_line(cli):
    write_class_directories("d", a=2)
    Path("t.csv").write_text("file,kind\nd/a/0.jpg,x\nd/a/1.jpg,\nd/a/2.jpg,y\n")
    out = cli("inspect", "t.csv", "--label-column", "kind").out
    assert "t.csv line 3 (d/a/1.jpg): no label" in out and 't.csv line 4: no image "d/a/2.jpg"' in out


def test_a_model(cli):
    model = write_colour_model(Path("m.onnx"))
    summary = cli("inspect", model, "--json").json
    assert summary["labels"] == ["red", "green", "blue"] and summary["bytes"] == model.stat().st_size
    assert "16x16, RGB" in cli("inspect", model).out
    assert cli("inspect", model, "--audit").code == 2


def test_bad_input_is_one_line(cli):
    Path("empty").mkdir()
    for arguments in (["empty"], ["absent"], ["absent.onnx"], ["empty", "--report", "r.html"]):
        outcome = cli("inspect", *arguments)
        assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)


def test_data_needs_only_the_base_install():
    extras = ["torch", "onnx", "onnxruntime", "scipy", "sklearn", "pandas", "starlette", "av", "jinja2"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({extras})); import edgeclf.data.splitting.splits;"
        "from edgeclf.cli.main import main; sys.exit(main(['inspect', 'fashion-mnist-sample']))"
    )
    assert (
        "11,000"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_a_large_set_of_small_images_gets_the_same_summary(cli, monkeypatch):
    for index in range(24):
        Path("d", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        make_photo(index, (32, 32)).save(f"d/{'ab'[index % 2]}/{index}.png")
    make_photo(0, (32, 32)).save("d/b/copy.jpg", quality=98, subsampling=0)
    Path("d/a/empty.png").touch()
    expected = cli("inspect", "d", "--json").json
    assert [problem["kind"] for problem in expected["problems"]] == ["unreadable", "conflicting-labels"]
    monkeypatch.setattr("edgeclf.data.splitting.thumbnails.MAX_ALIGNED_SMALL_IMAGES", 10)
    result = cli("inspect", "d", "--json")
    assert result.json == expected and "does not list shifted" in result.err
