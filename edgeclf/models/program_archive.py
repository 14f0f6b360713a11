"""Reduces a `torch.export` archive to the entries that load without running code from the file.

`torch.export.load` unpickles the sample inputs and some payloads, loads compiled AOTInductor libraries,
evaluates shape expressions and guards, and generates Python source from the graph's names.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from torch._export.serde.schema import ScalarType
from torch.utils import _pytree as pytree

from edgeclf_runtime.errors import ModelError
from edgeclf_runtime.model.file import MAX_MODEL_BYTES

_PROGRAM_ENTRY = "models/model.json"
_SAMPLE_INPUTS_ENTRY = "data/sample_inputs/model.pt"
_HEADER_ENTRIES = ("archive_format", "archive_version", "byteorder", ".data/version")
_PAYLOAD_CONFIG_ENTRIES = (
    "data/weights/model_weights_config.json",
    "data/constants/model_constants_config.json",
)
_RAW_PAYLOAD_NAME = re.compile(r"(weight|tensor)_[0-9]+")
_NAME = re.compile(r"[\w.+-]*")
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims)\.\w+\.(?!__)\w+"
    r"|torch\.ops\.higher_order\.wrap_with_(set_grad_enabled|autocast)"
    r"|torch\.sym_[a-z]+|math\.(ceil|floor|trunc)"
    r"|_operator\.(getitem|add|sub|mul|floordiv|truediv|mod|pow|neg|eq|ne|lt|le|gt|ge|and_|or_)"
)
_SHAPE_EXPRESSION = re.compile(
    r"(?:(?:Symbol|Integer|Rational|Add|Mul|Pow|Max|Min|Mod|PythonMod|FloorDiv|CeilDiv|CleanDiv"
    r"|Equality|Unequality|(?:Strict)?(?:Less|Greater)Than)\("
    r"|'?[su][0-9]+'?|(?:positive|nonnegative|integer)=True|[0-9(), +*/-])++"
)
_OTHER_FLOAT_TYPES = (ScalarType.HALF, ScalarType.BFLOAT16, ScalarType.DOUBLE)
_SAVE_FIX = "Save it with `torch.export.save(torch.export.export(model.eval(), (images,)), FILE)`"


class _UnsupportedArchiveError(ValueError):
    pass


def sanitize_archive(path: Path) -> bytes:
    """Return a new archive of the graph and its raw tensors, on the CPU, with a flat tuple of outputs."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = _read_entries(archive)
    except _UnsupportedArchiveError as error:
        raise ModelError(f"{path} cannot be imported: {error}. {_SAVE_FIX}") from error
    except Exception as error:  # Any field of the zip directory or of the JSON may be malformed.
        raise ModelError(f"{path} is not a whole torch.export program. {_SAVE_FIX}") from error
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as sanitized:
        for name, content in entries.items():
            sanitized.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return buffer.getvalue()


def _read_entries(archive: zipfile.ZipFile) -> dict[str, bytes]:
    if sum(info.file_size for info in archive.infolist()) > MAX_MODEL_BYTES:
        raise _UnsupportedArchiveError(f"it expands to over {MAX_MODEL_BYTES >> 20} MB")
    infos = {info.filename.partition("/")[2]: info for info in archive.infolist()}
    if not infos.keys() >= {_PROGRAM_ENTRY, *_PAYLOAD_CONFIG_ENTRIES}:
        raise _UnsupportedArchiveError(
            "it has no graph with raw weights: it is a checkpoint, a compiled package, or an older format "
            "whose weights are pickled"
        )
    entries = {name: archive.read(infos[name]) for name in _HEADER_ENTRIES if name in infos}
    entries[_SAMPLE_INPUTS_ENTRY] = b""
    for config_entry in _PAYLOAD_CONFIG_ENTRIES:
        config = json.loads(archive.read(infos[config_entry]))
        for name, payload in config["config"].items():
            if payload["use_pickle"] or not _RAW_PAYLOAD_NAME.fullmatch(payload["path_name"]):
                raise _UnsupportedArchiveError(f'"{name}" is pickled, and loading it could run code')
            payload_entry = f"{config_entry.rpartition('/')[0]}/{payload['path_name']}"
            entries[payload_entry] = archive.read(infos[payload_entry])
        entries[config_entry] = json.dumps(_sanitize_value(config)).encode()
    program = _sanitize_value(json.loads(archive.read(infos[_PROGRAM_ENTRY])))
    _set_flat_signature(program["graph_module"])
    entries[_PROGRAM_ENTRY] = json.dumps(program).encode()
    return entries


def _sanitize_value(value: Any, key: str = "") -> Any:
    """Sanitize a JSON value, which its parent holds under `key`."""
    match key, value:
        case "metadata" | "treespec_namedtuple_fields", dict():
            return {}
        case "guards_code" | "module_call_graph", list():
            return []
        case "device" | "as_device", {"type": str()}:
            return {"type": "cpu", "index": None}
        case "as_scalar_type", int() if value in _OTHER_FLOAT_TYPES:
            return ScalarType.FLOAT
        case "inputs", {"name": "train" | "training", "arg": {"as_bool": True}}:
            raise _UnsupportedArchiveError("it has dropout or batch normalization in training mode")
        case _, dict():
            return {_sanitize_value(name): _sanitize_value(child, name) for name, child in value.items()}
        case _, list():
            return [_sanitize_value(child, key) for child in value]
        case "target" | "as_operator", str():
            _check_text(value, _OPERATOR, "operator")
        case "expr_str", str():
            _check_text(value, _SHAPE_EXPRESSION, "shape expression")
        case _, str() if key not in ("as_string", "as_strings"):  # These become quoted literals.
            _check_text(value, _NAME, "name")
    return value


def _check_text(text: str, pattern: re.Pattern[str], description: str) -> None:
    if not pattern.fullmatch(text):
        raise _UnsupportedArchiveError(f"it has the unsupported {description} {text!r:.100}")


def _set_flat_signature(graph_module: dict[str, Any]) -> None:
    """The stored signature can name Python types, which loading would import."""
    input_count = sum("user_input" in spec for spec in graph_module["signature"]["input_specs"])
    if input_count != 1:
        raise _UnsupportedArchiveError(f"it has {input_count} inputs, and a classifier has one, of pixels")
    output_count = sum("user_output" in spec for spec in graph_module["signature"]["output_specs"])
    signature = {
        "inputs": [],
        "outputs": [],
        "in_spec": pytree.treespec_dumps(pytree.tree_structure(((0,), {}))),
        "out_spec": pytree.treespec_dumps(pytree.tree_structure((0,) * output_count)),
        "forward_arg_names": ["images"],
    }
    graph_module["module_call_graph"] = [{"fqn": "", "signature": signature}]
