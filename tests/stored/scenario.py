"""Uses every public interface on tiny data, and lists the keys that each one gives.

It calls only commands and routes, so it also runs on a release: that is how `release-*/` is written.
"""

import io
import json
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

IMAGES = Path(__file__).parent / "format-1" / "data"
RECIPE = """size = 8
learning_rate = 0.01
batch_size = 8
epochs = 25
layers = [{kind = "conv", units = 6, batch_norm = true}, {kind = "global_pool"}]
"""
KIOSK_CONFIG = 'rotation = 90\n[bins]\nWarm = ["red"]\nCool = ["blue", "green"]\n'
GET_ROUTES = ("healthz", *(f"api/{name}" for name in "items classes settings screen quality model".split()))  # noqa: SIM905


def list_keys(value, prefix=""):
    """The dotted path of every key in a JSON value, sorted."""
    if isinstance(value, list):
        return sorted({key for element in value for key in list_keys(element, f"{prefix}[]")})
    if not isinstance(value, dict):
        return []
    paths = {name: f"{prefix}.{name}".lstrip(".") for name in value}
    return sorted([*paths.values(), *(key for name in value for key in list_keys(value[name], paths[name]))])


def write_foreign_model(path):
    """A classifier as another tool would write it: blue, green and red, by the mean colour."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["colour"]),
        helper.make_node("Gemm", ["colour", "weight"], ["y"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "foreign",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 8, 8])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 3])],
        [numpy_helper.from_array(40 * np.eye(3, dtype=np.float32)[::-1], "weight")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def run_commands(cli):
    """Write `trained`, `upright`, `imported` and `baseline.json` into the working directory."""
    shutil.copytree(IMAGES, "data")
    Path("tiny.toml").write_text(RECIPE)
    Path("labels.txt").write_text("blue\ngreen\nred\n")
    write_foreign_model("foreign.onnx")
    commands = {
        "train": "train data --recipe tiny.toml --out trained",
        "train --find-upright": "train data --recipe tiny.toml --find-upright --out upright",
        "import": "import foreign.onnx --labels labels.txt --data data --out imported",
        "export": "export imported",
        "export --quantize": "export trained --quantize",
        "export upright": "export upright",
        "verify": "verify trained --backend onnxruntime",
        "predict": "predict trained data/red/0-0.png",
        "evaluate": "evaluate trained",
        "bench": "bench trained --backend onnxruntime --threads 1 --seconds 0.1 --out baseline.json",
        "inspect DATA": "inspect data --audit",
        "inspect MODEL": "inspect trained/model.int8.onnx",
        "runs": "runs .",
        "service": "service --source 0",
        "doctor": "doctor",
    }
    keys = {}
    for name, command in commands.items():
        result = cli(*command.split(), "--json")
        assert result.code == 0, f"{command}: {result.err}"
        keys[f"edgeclf {name}"] = list_keys(result.json)
    header = cli("predict", "trained", "data/red/0-0.png", "--csv").out.splitlines()[0]
    return keys | {"edgeclf predict --csv": [header]}


def run_kiosk(cli, daemon_class, submit_images):
    """Write `kiosk/data`, `backup.zip` and `items.json`, with each kind of change that a person can make."""
    Path("kiosk.toml").write_text(KIOSK_CONFIG)
    replies = {}
    with daemon_class(Path("kiosk").absolute(), "trained", "--config", "kiosk.toml") as daemon:
        events = submit_images(daemon, "red", "green", "blue", "red", "green", "blue")
        ids = [event["id"] for event in events]
        replies["edgeclf kiosk"] = events
        replies["POST /api/items/ID/label"] = daemon.post(f"/api/items/{ids[0]}/label", label="red")
        replies["POST /api/review"] = daemon.post("/api/review", labels={ids[1]: "green", ids[2]: ""})
        action = daemon.post("/api/review", labels={ids[3]: "blue"})["action"]
        replies["POST /api/undo"] = daemon.post("/api/undo", action=action)
        replies["POST /api/delete"] = daemon.post("/api/delete", ids=[ids[4]])
        daemon.post("/api/classes", change="rename", name="red", to="scarlet")
        daemon.post("/api/classes", change="add", name="teal")
        daemon.post("/api/classes", change="merge", name="teal", to="green")
        daemon.http.patch("/api/settings", json={"spot_checks": 0.25}).raise_for_status()
        image = Path("data/red/0-0.png").read_bytes()
        replies["POST /api/classify"] = daemon.http.post("/api/classify", content=image).json()
        replies["error"] = daemon.http.post("/api/classify", content=b"text").json()
        for command in (["deploy", "imported", "--force"], ["rollback"]):
            replies[f"edgeclf {command[0]}"] = cli(*command, "--data-dir", daemon.data, "--json").json
        replies["edgeclf deploy --url"] = cli(
            "deploy", "imported", "--force", "--url", daemon.url, "--json"
        ).json
        replies |= {f"GET /{route}": daemon.get(f"/{route}") for route in GET_ROUTES}
        replies["GET /api/items/ID"] = daemon.get(f"/api/items/{ids[0]}")
        items = [daemon.get(f"/api/items/{item['id']}") for item in daemon.get("/api/items")]
        Path("items.json").write_text(json.dumps(items, indent=1))
        backup = daemon.http.get("/api/backup").content
        Path("backup.zip").write_bytes(backup)
        replies["POST /api/restore"] = daemon.http.post("/api/restore", content=backup).json()
        keys = {name: list_keys(reply) for name, reply in replies.items()}
        columns = daemon.http.get("/api/items.csv").text.lstrip("\ufeff").splitlines()[0].split(",")
        # Each prefix of the header, so that columns may be appended but not moved.
        keys["GET /api/items.csv"] = [",".join(columns[: count + 1]) for count in range(len(columns))]
        metrics = daemon.http.get("/metrics").text
        keys["GET /metrics"] = sorted(re.findall(r"^# TYPE (edgeclf_.*)", metrics, re.MULTILINE))
        keys["GET /openapi.json"] = sorted(
            f"{method.upper()} {re.sub('{.*}', 'ID', path)}"
            for path, operations in daemon.get("/openapi.json")["paths"].items()
            for method in operations.keys() & {"get", "post", "patch"}
        )
        assert daemon.stop() == 0
    return keys


def list_stored_keys():
    """The keys, columns and tensor names in what `run_commands` and `run_kiosk` wrote."""
    json_files = (
        *(f"{run}/{name}.json" for run in ("trained", "imported") for name in ("run", "pictures", "exports")),
        *("baseline.json", "kiosk/data/settings.json", "kiosk/data/deployment.json"),
    )
    keys = {name: list_keys(json.loads(Path(name).read_bytes())) for name in json_files}
    for name in ("trained/weights", "trained/checkpoint", "upright/weights"):
        with safe_open(f"{name}.safetensors", "np") as file:
            keys[f"{name}.safetensors"] = sorted([*file.keys(), *(file.metadata() or {})])
    with np.load("trained/reference.npz") as arrays:
        keys["trained/reference.npz"] = sorted(arrays)
    model = onnx.load("trained/model.int8.onnx")
    metadata = {
        entry.key: json.loads(entry.value) for entry in model.metadata_props if entry.key == "edgeclf"
    }
    tensors = [
        f"{index}: {value.name}" for index, value in enumerate([*model.graph.input, *model.graph.output])
    ]
    keys["trained/model.int8.onnx"] = [*tensors, *list_keys(metadata)]
    with closing(sqlite3.connect("kiosk/data/kiosk.db")) as connection:
        query = "SELECT m.name || '.' || c.name FROM sqlite_master m, pragma_table_info(m.name) c"
        keys["kiosk.db"] = sorted(name for (name,) in connection.execute(query))
    with zipfile.ZipFile("backup.zip") as backup:
        keys["backup manifest"] = list_keys(json.loads(backup.read("edgeclf-backup.json")))
        keys["backup items"] = list_keys(
            [json.loads(line) for line in io.BytesIO(backup.read("items.jsonl"))]
        )
    return keys
