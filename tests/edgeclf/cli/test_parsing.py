import json
from pathlib import Path

import pytest
from typer.main import get_command

from edgeclf.cli.main import build_app

COMMANDS = get_command(build_app()).commands
RELEASED_OPTIONS = json.loads((Path(__file__).parents[2] / "stored/release-bbe5f16/options.json").read_text())


def parse_arguments(line):
    name, *arguments = line.split()
    return COMMANDS[name].make_context(name, arguments).params


@pytest.mark.parametrize("name", RELEASED_OPTIONS)
def test_every_released_option_spelling_exists(name):
    spellings = {flag for option in COMMANDS[name].params for flag in (*option.opts, *option.secondary_opts)}
    assert set(RELEASED_OPTIONS[name]) - spellings == set()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("import m.onnx --mean 1 2 3 --std 1/2", {"mean": (1, 2, 3), "std": (0.5,)}),
        ("import --mean -1 .5 1e2 m.onnx", {"mean": (-1, 0.5, 100), "file": "m.onnx"}),
        ("import m.onnx --mean=2 --scale 1/4", {"mean": (2,), "scale": 0.25}),
        ("predict m a --csv", {"csv": "-"}),
        ("predict m --csv --threads 1 a", {"csv": "-", "paths": [Path("a")]}),
        ("predict m a --csv out.csv b", {"csv": "out.csv", "paths": [Path("a"), Path("b")]}),
        ("predict m -- --csv", {"csv": None, "paths": [Path("--csv")]}),
        ("bench m --backend Torch,openvino --backend=cuda", {"backends": ("torch", "openvino", "cuda")}),
        ("bench m --threads 1,4", {"threads": (1, 4)}),
        ("train --lr 0.1 --gray --no-mirror", {"learning_rate": 0.1, "grey": True, "mirror": False}),
        ("train --color --from run --json --json", {"grey": False, "from_run": "run", "mirror": None}),
        ("deploy m --url a --url b", {"urls": ("a", "b")}),
    ],
)
def test_documented_spellings_give_their_values(line, expected):
    values = parse_arguments(line)
    assert {name: values[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("inspect t.csv --file-column a --file-column b", "--file-column"),
        ("train --lr 1 --learning-rate=2", "--learning-rate"),
        ("train --grey --colour", "--grey"),
        ("kiosk --source 0 --data-dir a --data-dir b", "--data-dir"),
        ("predict m a --csv x.csv --csv", "--csv"),
    ],
)
def test_a_repeated_single_valued_option_is_refused(line, flag, cli):
    result = cli(*line.split())
    assert (result.code, result.err) == (2, f"edgeclf: {flag} is given 2 times, and takes one value.\n")


@pytest.mark.parametrize(
    "line",
    [
        "train --holdout 0.5",
        "train --seed -1",
        "train --effort high",
        "export --budget nan",
        "evaluate m --min-accuracy 90",
        "bench m --threads 1,0",
        "import m.onnx --scale 1/0",
        "kiosk --port 70000",
    ],
)
def test_an_invalid_value_is_a_usage_error_that_names_the_option(line, cli):
    result = cli(*line.split())
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith(f"edgeclf: Invalid value for '{line.split()[-2]}'")
