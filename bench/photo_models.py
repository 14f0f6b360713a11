"""The photo models that several suites use, each made once."""

import shutil

from bench.commands import run_json, run_json_cached, train_and_export

FRAME_SIZES = [(640, 480), (1280, 720), (1920, 1080), (3264, 2448)]


def train_expert_model(output_directory, shared):
    return run_json_cached(
        output_directory / "expert.json", "bench.routes", shared / "clothing", output_directory / "expert"
    )


def build_untrained_expert_model(output_directory, shared):
    """The directory of the three routes' files, for timing only."""
    directory = output_directory / "expert-untrained"
    cache_path = output_directory / "expert-untrained.json"
    run_json_cached(cache_path, "bench.routes", shared / "clothing", directory, "--untrained")
    return directory


def build_untrained_photo_model(output_directory, shared, size=None):
    """The int8 file of the default photo recipe after one short epoch, for timing only."""
    name = f"photo-untrained-{size or 'default'}"
    run = output_directory / name
    photos = output_directory / "photo-untrained-data"
    for class_directory in (shared / "clothing/train").iterdir():
        (photos / class_directory.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(class_directory.iterdir())[:8]:
            shutil.copyfile(file, photos / class_directory.name / file.name)
    training = ("train", photos, "--effort", "normal", "--teacher", "none", "--epochs", 1, "--out", run)
    training += ("--size", size) if size else ()
    run_json_cached(output_directory / f"{name}.train.json", "edgeclf", *training, "--json")
    # Such weights would miss the default limits, and the quantizer would then keep layers in float.
    limits = ("--min-agreement", 0.01, "--max-accuracy-drop", 0.99, "--budget", 0)
    export = ("export", run, "--quantize", *limits)
    run_json_cached(output_directory / f"{name}.export.json", "edgeclf", *export, "--json")
    return run / "model.int8.onnx"


def train_photo_model(output_directory, shared, effort):
    return train_and_export(
        output_directory, f"photo-{effort}", shared / "clothing", "--effort", effort, cold=True
    )


def evaluate_held_out(model, data, split="validation,test"):
    return run_json("edgeclf", "evaluate", model, data, "--split", split, "--json")
