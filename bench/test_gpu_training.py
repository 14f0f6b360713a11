"""Training on CUDA against its targets, which are for an H100 with 16 cores."""

import pytest
import torch

from bench.commands import run_json

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


def train_on_cuda(data, run):
    return run_json("edgeclf", "train", data, "--device", "cuda", "--out", run, "--json")


def test_fashion_mnist(benchmark, record_metrics, tmp_path):
    training = benchmark.pedantic(train_on_cuda, ("fashion-mnist", tmp_path / "run"))
    record_metrics(seconds=training["train_seconds"], accuracy=training["test_accuracy"])
    assert training["test_accuracy"] >= 0.935
    assert training["train_seconds"] <= 3


def test_photos_against_the_plain_loop(benchmark, record_metrics, tmp_path, shared):
    data = shared / "clothing"
    train_on_cuda(data, tmp_path / "warm-up")  # Caches the teacher's embeddings. The peer has no teacher.
    training = benchmark.pedantic(train_on_cuda, (data, tmp_path / "run"))
    peer = run_json("bench.plain_gpu_loop", data)
    record_metrics(seconds=training["train_seconds"], plain_seconds=peer["seconds"])
    assert 5 * training["train_seconds"] <= peer["seconds"]
