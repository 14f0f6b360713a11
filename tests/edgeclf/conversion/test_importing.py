import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from PIL import Image

import edgeclf
from edgeclf.runs.run import Run
from tests.support.images import COLOURS, write_blobs
from tests.support.models import build_bare_proto

COLOUR_WEIGHTS = 30 * np.eye(3, dtype=np.float32)[::-1]  # Blue, green and red, as the labels are.


def build_colour_classifier(layout, batch="N", opset=13, final_ops=()):
    """Another tool's classifier by mean colour."""
    nodes = []
    weights = {"w": COLOUR_WEIGHTS.T, "pooled_shape": np.array([-1 if batch == "N" else batch, 3])}
    source = "x" if layout == "first" else "image"
    shape = {"first": [3, 16, 16], "last": [16, 16, 3], "flat": [768]}[layout]
    if layout == "flat":
        weights["image_shape"] = np.array([-1, 3, 16, 16])
        nodes.append(helper.make_node("Reshape", ["x", "image_shape"], [source]))
    elif layout == "last":
        nodes.append(helper.make_node("Transpose", ["x"], [source], perm=[0, 3, 1, 2]))
    nodes.append(helper.make_node("GlobalAveragePool", [source], ["pooled"]))
    nodes.append(helper.make_node("Reshape", ["pooled", "pooled_shape"], ["colour"]))
    nodes.append(helper.make_node("MatMul", ["colour", "w"], ["s0"]))
    nodes += [
        helper.make_node(op_type, [f"s{index}"], [f"s{index + 1}"]) for index, op_type in enumerate(final_ops)
    ]
    nodes[-1].output[0] = "y"
    return build_bare_proto(nodes, weights, [batch, *shape], 3, opset)


@pytest.fixture
def run_import(cli, blobs, tmp_path):
    def import_model(model, *options, labels=COLOURS, data=blobs):
        onnx.save(model, "external.onnx")
        (tmp_path / "labels.txt").write_bytes("\r\n".join([*labels, "", ""]).encode("utf-8-sig"))
        return cli(
            "import",
            "external.onnx",
            "--labels",
            "labels.txt",
            "--data",
            data,
            "--out",
            "run",
            "--json",
            *options,
        )

    return import_model


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (build_colour_classifier("first", batch=1, opset=9), ()),
        (
            build_colour_classifier("first", batch=4),
            ("--scale", "1/255", "--mean", 0.5, 0.49, 0.51, "--std", 0.5),
        ),
        (build_colour_classifier("last", final_ops=["Softmax"]), ()),
        (build_colour_classifier("last", final_ops=["Softmax", "Identity"], opset=21), ()),
        (build_colour_classifier("flat", final_ops=["LogSoftmax"]), ("--layout", "channels-first")),
    ],
    ids=["old-opset", "fixed-batch", "channels-last", "new-opset", "flat"],
)
def test_an_imported_model_exports_and_verifies(run_import, cli, model, options):
    result = run_import(model, *options)
    assert result.code == 0, result.err
    assert result.json["test_accuracy"] > 0.98
    export = edgeclf.export("run", quantize=True)
    assert (export.verdict, export.table[0].name) == ("pass", "original")
    assert cli("verify", "run").code == 0
    for file in export.files:
        batch = {"pictures": np.zeros((5, 16, 16, 3), np.uint8)}
        assert onnxruntime.InferenceSession(file).run(None, batch)[0].shape == (5, 3)


@pytest.mark.parametrize(
    ("options", "labels", "code", "message"),
    [
        (("--mean", -9, 0, 0), COLOURS, 3, "near chance"),
        (("--bgr",), COLOURS, 3, "near chance"),
        ((), [*COLOURS, "black"], 2, "3 scores, but there are 4 labels"),
        ((), ["0", "1", "2"], 2, 'the class "blue"'),
        (("--resize", "pad", "--crop-ratio", 0.9), COLOURS, 2, 'needs the resize mode "crop"'),
        (("--crop-ratio", 0), COLOURS, 2, "from 0.1 to 1"),
        (("--std", 1, 2), COLOURS, 2, "take 1 or 3 numbers"),
    ],
)
def test_incorrect_options_stop_the_import(run_import, tmp_path, options, labels, code, message):
    result = run_import(build_colour_classifier("first"), *options, labels=labels)
    assert (result.code, message in result.err) == (code, True), result.err
    assert not (tmp_path / "run").exists()


def test_one_sigmoid_output_becomes_two_classes(cli, tmp_path):
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["colour"]),
        helper.make_node("MatMul", ["colour", "w"], ["z"]),
        helper.make_node("Sigmoid", ["z"], ["y"]),
    ]
    onnx.save(
        build_bare_proto(nodes, {"w": np.float32([[20], [0], [-20]])}, ["N", 3, 16, 16], 1), "external.onnx"
    )
    (tmp_path / "labels.txt").write_text("blue\nred\n")
    data = write_blobs(tmp_path / "two", 20, {name: COLOURS[name] for name in ("blue", "red")})
    assert cli("import", "external.onnx", "--labels", "labels.txt", "--data", data).code == 0
    classifier = edgeclf.Classifier.load(edgeclf.export().recommended)
    assert [classifier.predict(next((data / name).iterdir())).label for name in ("blue", "red")] == [
        "blue",
        "red",
    ]


def test_any_torch_module_exports(blobs, cli):
    module = torch.nn.Sequential(
        torch.nn.Conv2d(3, 3, 1, bias=False), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    )
    module[0].weight.data = torch.tensor(COLOUR_WEIGHTS.copy())[:, :, None, None]
    size = edgeclf.Preprocessing(16, 16, 3)
    export = edgeclf.export(module, labels=list(COLOURS), preprocessing=size, data=blobs, quantize=True)
    assert (export.verdict, export.table[0].name, export.table[0].accuracy) == ("pass", "torch", 1)
    assert module.training
    assert cli("verify", export.run).code == 0


def append_nodes(model, nodes, constants=(), output_shape=None):
    """`nodes` lead from "scores", the model's former output, to "y"."""
    model.graph.node[-1].output[0] = "scores"
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in dict(constants).items()
    )
    if output_shape:
        model.graph.output[0].CopyFrom(
            helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, output_shape)
        )
    return model


def build_centred_model(final_ops):
    """Logits of both signs, so that sigmoids are neither saturated nor normalised."""
    nodes = [helper.make_node("Sub", ["scores", "offset"], ["s"])]
    for op_type, *constant_names in final_ops:
        source = nodes[-1].output[0]
        nodes.append(helper.make_node(op_type, [source, *constant_names], [source + "s"]))
    nodes[-1].output[0] = "y"
    return append_nodes(
        build_colour_classifier("first"), nodes, {"offset": np.float32(13), "one": np.float32(1)}
    )


def assert_exports_own_scores(model, image_path, transform=np.asarray):
    pixels = np.asarray(Image.open(image_path), np.float32).transpose(2, 0, 1)[None] / 255
    expected = transform(
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": pixels})[0].ravel()
    )
    export = edgeclf.export("run", quantize=True)
    assert export.verdict == "pass"
    for file, tolerance in zip(export.files, (1e-5, 0.03), strict=True):
        prediction = edgeclf.Classifier.load(file, "onnxruntime").predict(image_path)
        assert list(prediction.probabilities.values()) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("final_ops", "transform"),
    [
        ([("Sigmoid",)], np.asarray),
        ([("Sigmoid",), ("Flatten",)], np.asarray),
        ([("Neg",), ("Exp",), ("Add", "one"), ("Reciprocal",)], np.asarray),
        ([("LogSoftmax",)], np.exp),
    ],
    ids=["sigmoid", "flattened-sigmoid", "expanded-sigmoid", "log-softmax"],
)
def test_a_model_keeps_its_own_scores(run_import, blobs, final_ops, transform):
    model = build_centred_model(final_ops)
    assert run_import(model).code == 0
    assert_exports_own_scores(model, next(blobs.glob("test/red/*")), transform)


def test_a_stored_run_that_took_sigmoids_for_logits_exports_their_scores(run_import, blobs):
    model = build_centred_model([("Sigmoid",)])
    assert run_import(model).code == 0
    document = json.loads(Path("run/run.json").read_text())
    del document["independent_scores"], document["preprocessing"]["crop_ratio"]
    document["thresholds"]["confidence"] = 0.1
    Path("run/run.json").write_text(json.dumps(document))
    assert_exports_own_scores(model, next(blobs.glob("test/red/*")))
    migrated = Run.open("run").metadata
    assert migrated.independent_scores
    assert migrated.thresholds.confidence >= 0.5


def test_the_higher_of_two_independent_scores_wins(run_import, tmp_path):
    model = build_colour_classifier("first", final_ops=["Sigmoid"])  # Both scores are always above 0.5.
    weights = np.float32([[0, 3], [0, 0], [3, 0]])
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(weights, "w"))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 2
    data = write_blobs(tmp_path / "two", 20, {name: COLOURS[name] for name in ("blue", "red")})
    assert run_import(model, labels=["blue", "red"], data=data).json["test_accuracy"] == 1
    classifier = edgeclf.Classifier.load(edgeclf.export("run").recommended)
    assert classifier.predict(next((data / "blue").iterdir())).label == "blue"


@pytest.mark.parametrize(("opset", "batch"), [(11, 1), (11, "N"), (13, 1)])
def test_a_four_dimensional_softmax_exports(run_import, blobs, opset, batch):
    nodes = [
        helper.make_node("Reshape", ["scores", "shape"], ["boxed"]),
        helper.make_node("Softmax", ["boxed"], ["y"], axis=1),
    ]
    shape = [-1 if batch == "N" else 1, 3, 1, 1]
    model = append_nodes(
        build_colour_classifier("first", batch, opset), nodes, {"shape": shape}, [batch, 3, 1, 1]
    )
    assert run_import(model).code == 0
    assert_exports_own_scores(model, next(blobs.glob("test/red/*")))


@pytest.mark.parametrize(
    ("nodes", "constants", "message"),
    [
        (
            [
                helper.make_node("QuantizeLinear", ["scores", "step"], ["levels"]),
                helper.make_node("DequantizeLinear", ["levels", "step"], ["y"]),
            ],
            {"step": np.float32(0.1)},
            "already quantized",
        ),
        (
            [helper.make_node("Dropout", ["scores", "ratio", "training"], ["y"], seed=1)],
            {"ratio": np.float32(0.05), "training": True},
            "dropout left on",
        ),
        ([helper.make_node("Div", ["scores", "zero"], ["y"])], {"zero": np.float32(0)}, "NaN or infinite"),
    ],
    ids=["quantized", "dropout", "infinite"],
)
def test_a_model_that_cannot_be_exported_is_refused(run_import, nodes, constants, message):
    result = run_import(append_nodes(build_colour_classifier("first"), nodes, constants))
    assert (result.code, message in result.err) == (2, True), result.err
    assert not Path("run").exists()


def test_a_conversion_that_changes_the_probabilities_is_refused(run_import):
    # They sum to 0.9995, which passes for a softmax and is then renormalised.
    nodes = [helper.make_node("Mul", ["scores", "factor"], ["y"])]
    result = run_import(
        append_nodes(
            build_colour_classifier("first", final_ops=["Softmax"]), nodes, {"factor": np.float32(0.9995)}
        )
    )
    assert (result.code, "probabilities differ" in result.err) == (2, True), result.err


def write_bordered_images(directory, count, misleading_fraction=1.0):
    """64 x 16 images whose central square has the class's colour. Misleading ones have another beside it."""
    generator = np.random.default_rng(0)
    colours = list(COLOURS.values())
    for class_index, label in enumerate(COLOURS):
        (directory / label).mkdir(parents=True)
        for index in range(count):
            pixels = np.empty((16, 64, 3), int)
            pixels[:] = colours[(class_index + (index < misleading_fraction * count)) % 3]
            pixels[:, 24:40] = colours[class_index]
            pixels += generator.integers(-35, 35, (4, 16, 3)).repeat(4, 0).repeat(4, 1)
            Image.fromarray(pixels.astype(np.uint8)).save(directory / label / f"{index}.png")
    return directory


@pytest.mark.parametrize(
    ("options", "crop_ratio"), [((), 1), (("--resize", "crop"), 1), (("--crop-ratio", 0.8), 0.8)]
)
def test_a_model_that_needs_centre_crops_gets_them_everywhere(run_import, cli, tmp_path, options, crop_ratio):
    data = write_bordered_images(tmp_path / "wide", 20)
    assert run_import(build_colour_classifier("first"), *options, data=data).json["test_accuracy"] == 1
    classifier = edgeclf.Classifier.load(edgeclf.export("run").recommended, "onnxruntime")
    assert classifier.info.preprocessing == edgeclf.Preprocessing(16, 16, 3, "crop", crop_ratio)
    assert classifier.predict(data / "red/0.png").label == "red"
    assert cli("evaluate", "run", "--backend", "onnxruntime", "--json").json["accuracy"] == 1
    assert cli("verify", "run", "--backend", "onnxruntime").code == 0


def test_a_module_takes_the_resize_keywords(tmp_path, cli):
    module = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3, False)
    )
    module[2].weight.data = torch.tensor(COLOUR_WEIGHTS.copy())
    data = write_bordered_images(tmp_path / "wide", 20)
    size = edgeclf.Preprocessing(16, 16, 3)
    export = edgeclf.export(
        module, labels=list(COLOURS), preprocessing=size, data=data, resize="crop", crop_ratio=0.9
    )
    assert export.table[1].accuracy == 1
    assert Run.open(export.run).metadata.preprocessing == edgeclf.Preprocessing(16, 16, 3, "crop", 0.9)


def test_squash_stays_where_the_mode_changes_no_prediction(run_import, tmp_path):
    data = write_bordered_images(tmp_path / "wide", 20, misleading_fraction=0)
    assert run_import(build_colour_classifier("first"), data=data).json["resize"] == "squash"


def test_an_unstated_mode_with_no_clear_winner_is_refused(run_import, tmp_path):
    data = write_bordered_images(tmp_path / "wide", 20, misleading_fraction=0.05)
    result = run_import(build_colour_classifier("first"), data=data)
    assert (result.code, "none is the clear winner" in result.err) == (3, True), result.err
    assert run_import(build_colour_classifier("first"), "--resize", "pad", data=data).json["resize"] == "pad"


def test_a_stated_mode_that_is_clearly_worse_needs_force(run_import, tmp_path):
    data = write_bordered_images(tmp_path / "wide", 30, misleading_fraction=0.3)
    result = run_import(build_colour_classifier("first"), "--resize", "squash", data=data)
    assert (result.code, "100.0% with --resize crop" in result.err) == (3, True), result.err
    assert (
        run_import(build_colour_classifier("first"), "--resize", "squash", "--force", data=data).json[
            "resize"
        ]
        == "squash"
    )


def test_a_normalisation_that_is_clearly_worse_is_refused(run_import):
    result = run_import(build_colour_classifier("first"), "--mean", 0.25, 0, 0)  # Red is never predicted.
    assert (result.code, "with --scale 1/255 --mean 0 --std 1" in result.err) == (3, True), result.err


@pytest.mark.parametrize(
    "name", ["zoo-mnist-8.onnx", pytest.param("zoo-mnist-12.onnx", marks=pytest.mark.slow)]
)
def test_the_model_zoo_files_keep_their_accuracy(shared, cli, tmp_path, name):
    (tmp_path / "digits.txt").write_text("\n".join("0123456789"))
    result = cli(
        "import", shared / "onnx" / name, "--labels", "digits.txt", "--data", shared / "mnist", "--json"
    )
    assert result.json["test_accuracy"] == pytest.approx(0.989)
    export = edgeclf.export(quantize=True)
    assert (export.verdict, export.int8_share) == ("pass", 1)


@pytest.mark.parametrize(
    ("lines", "metadata"),
    [
        (["0 blue", "1 green", "2 red", "3 crane", "4 crane"], {}),
        (None, {"names": "{0: 'blue', 1: 'green', 2: 'red', 3: 'crane', 4: 'crane'}"}),
    ],
)
def test_labels_come_from_a_numbered_file_or_the_metadata_and_may_repeat(cli, blobs, lines, metadata):
    nodes = build_colour_classifier("first").graph.node
    weights = {"w": np.pad(COLOUR_WEIGHTS.T, ((0, 0), (0, 2))), "pooled_shape": np.array([-1, 3])}
    model = build_bare_proto(nodes, weights, ["N", 3, 16, 16], 5, 13)
    helper.set_model_props(model, metadata)
    onnx.save(model, "external.onnx")
    Path("labels.txt").write_text("\n".join(lines or []))
    options = ("--labels", "labels.txt") if lines else ()
    result = cli("import", "external.onnx", "--data", blobs, *options, "--json")
    assert result.json["test_accuracy"] == 1
    assert Run.open(result.json["run"]).metadata.labels == ("blue", "green", "red", "crane", "crane (2)")


def test_labels_that_contradict_the_metadata_are_refused(run_import):
    model = build_colour_classifier("first")
    helper.set_model_props(model, {"names": '["blue", "green", "red"]'})
    result = run_import(model, labels=["red", "green", "blue"])
    assert result.code == 2
    assert 'calls output 0 "red"' in result.err
    assert not Path("runs").exists()
