import argparse
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

import edgeclf
from edgeclf.benchmark.torch_runner import create_source_runner
from edgeclf.models.exported_program import load_exported_program
from edgeclf.models.timm_weights import load_timm_model
from edgeclf.runs.run import Run

LABELS = ("red", "green", "blue")
ARCHITECTURE = "test_resnet.r160_in1k"


class Marker:
    """Creates a file when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def build_colour_module():
    module = nn.Sequential(
        nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Dropout(), nn.Flatten()
    )
    module[0].weight.data = 30 * torch.eye(3)[:, :, None, None]
    return module.eval()


def save_program(module, batch_size=2, dynamic=False, dtype=torch.float32):
    shapes = ({0: torch.export.Dim("batch", max=4)},) if dynamic else None
    example = torch.zeros(batch_size, 3, 8, 8, dtype=dtype)
    torch.export.save(torch.export.export(module.to(dtype), (example,), dynamic_shapes=shapes), "model.pt2")
    return Path("model.pt2")


def rewrite_entry(suffix, rewrite):
    with zipfile.ZipFile("model.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("model.pt2", "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, rewrite(content) if name.endswith(suffix) else content)


@pytest.fixture(scope="module")
def timm_module():
    """Classifies by mean colour: its classifier is fitted to its random features."""
    torch.manual_seed(0)
    module = timm.create_model(ARCHITECTURE, num_classes=3).eval().requires_grad_(False)
    colours = torch.rand(600, 3)
    images = (colours[:, :, None, None] + 0.1 * torch.randn(600, 3, 16, 16) - 0.5) / 0.5
    features = module.forward_head(module.forward_features(images), pre_logits=True)
    covariance = features.T @ features
    ridge = 1e-3 * covariance.diag().mean() * torch.eye(len(covariance))
    module.fc.weight.copy_(torch.linalg.solve(covariance + ridge, features.T @ (20 * colours)).T)
    module.fc.bias.zero_()
    return module


def test_timm_weights_bring_their_preprocessing_and_stay_the_reference(timm_module, blobs):
    safetensors.torch.save_file(timm_module.state_dict(), "weights.safetensors")
    result = edgeclf.import_model(
        "weights.safetensors",
        arch=ARCHITECTURE,
        size=16,
        labels=LABELS,
        data=blobs,
        force=True,
        interpolation="bicubic",
    )
    Path("weights.safetensors").unlink()
    assert result.preprocessing == edgeclf.Preprocessing(16, 16, 3, "crop", 0.95, "bicubic")
    assert Run.open(result).metadata.input_transform.mean == (127.5,) * 3
    export = edgeclf.export(result)
    assert (export.verdict, export.table[0].name) == ("pass", "torch")
    assert (
        edgeclf.Classifier.load(export.recommended, "onnxruntime").info.preprocessing == result.preprocessing
    )
    scores = create_source_runner(result.run, torch.get_num_threads())(np.full((1, 16, 16, 3), 255, np.uint8))
    assert scores == pytest.approx(timm_module(torch.ones(1, 3, 16, 16)).numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("key", "prefix"),
    [(None, ""), ("state_dict", "module."), ("model", "_orig_mod.module."), ("state_dict", "model.")],
)
def test_a_wrapped_half_precision_state_dict_loads(timm_module, key, prefix):
    weights = {prefix + name: tensor.half() for name, tensor in timm_module.state_dict().items()}
    torch.save({key: weights, "epoch": 3, "args": argparse.Namespace(lr=1)} if key else weights, "weights.pt")
    module = load_timm_model(Path("weights.pt"), ARCHITECTURE).module
    assert torch.equal(module.fc.weight, timm_module.fc.weight.half().float())


@pytest.mark.parametrize(
    ("build_content", "architecture", "message"),
    [
        (lambda module: module, ARCHITECTURE, "holds a pickled timm"),
        (lambda module: {"model": module.state_dict(), "x": Marker()}, ARCHITECTURE, "holds a pickled"),
        (lambda module: {"epoch": 1}, ARCHITECTURE, "has no state dict"),
        (lambda module: module.state_dict(), "resnet10t", "does not fit --arch resnet10t"),
        (lambda module: module.state_dict(), "test_vit", "no classifier weight"),
        (lambda module: module.state_dict(), "hf-hub:timm/resnet18", "not a timm architecture"),
        (lambda module: module.state_dict(), None, "name its timm architecture"),
    ],
)
def test_unusable_weights_are_refused(timm_module, blobs, build_content, architecture, message):
    torch.save(build_content(timm_module), "weights.pt")
    with pytest.raises(edgeclf.InputError, match=message):
        edgeclf.import_model("weights.pt", arch=architecture, labels=LABELS, data=blobs)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("batch_size", "dynamic", "dtype"), [(4, False, torch.float16), (2, True, torch.float32)]
)
def test_a_program_stays_the_reference_after_its_file_is_deleted(blobs, batch_size, dynamic, dtype):
    file = save_program(build_colour_module(), batch_size, dynamic, dtype)
    result = edgeclf.import_model(file, labels=LABELS, data=blobs)
    file.unlink()
    assert (result.reference, result.test_accuracy) == ("torch", pytest.approx(1, abs=0.02))
    export = edgeclf.export(result, quantize=True)
    assert (export.verdict, export.table[0].name) == ("pass", "torch")


def test_a_programs_pickled_sample_inputs_are_never_loaded():
    file = save_program(build_colour_module())
    torch.save(Marker(), "marker.pt")
    rewrite_entry("sample_inputs/model.pt", lambda _: Path("marker.pt").read_bytes())
    assert load_exported_program(file)(torch.ones(3, 3, 8, 8)).tolist() == [[30] * 3] * 3
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("entry", "old", "new", "message"),
    [
        ("weights_config.json", '"use_pickle": false', '"use_pickle": true', "is pickled"),
        ("model.json", "torch.ops.aten.conv2d.default", "torch.load", "unsupported operator"),
        ("model.json", "Symbol(", "print(", "unsupported shape expression"),
        ("model.json", '"name": "input"', '"name": "print()"', "unsupported name"),
        (
            "model.json",
            '"train", "arg": {"as_bool": false',
            '"train", "arg": {"as_bool": true',
            "training mode",
        ),
    ],
)
def test_an_unsupported_program_is_refused_before_loading(entry, old, new, message):
    file = save_program(build_colour_module(), dynamic=True)
    rewrite_entry(entry, lambda content: json.dumps(json.loads(content)).replace(old, new))
    with pytest.raises(edgeclf.ModelError, match=message):
        load_exported_program(file)


def test_an_imagenet_head_names_its_classes():
    safetensors.torch.save_file(timm.create_model(ARCHITECTURE).state_dict(), "weights.safetensors")
    classes = load_timm_model(Path("weights.safetensors"), ARCHITECTURE).list_imagenet_classes()
    assert (len(classes), classes[770]) == (1000, "n04120489 running shoe")
