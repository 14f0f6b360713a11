"""The GPU path: on CUDA where there is one, and always on the CPU with a recorder of torch's operators."""

import logging
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from edgeclf.models.layers import build_layers
from edgeclf.models.network import Network
from edgeclf.models.recipe import Recipe
from edgeclf.training.cuda_graph import CapturedStep
from edgeclf.training.device import Device
from edgeclf.training.inference import ImageSubset
from edgeclf.training.loop import train_network
from edgeclf.training.state import TrainingState
from edgeclf.training.step import TrainingData
from edgeclf.training.table_inputs import Masks, TableInputs
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.input_transform import InputTransform

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
DEVICE_NAMES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]
HOST_OPERATORS = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}
LAYERS = [
    {"kind": "conv", "units": 4, "stride": 2, "batch_norm": True},
    {"kind": "conv", "units": 8, "stride": 2},
    {"kind": "global_pool"},
    {"kind": "dropout"},
]


class OperatorRecording(TorchDispatchMode):
    """Like a CUDA graph, it replays operators with their recorded arguments, and cannot read a value."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in HOST_OPERATORS:
            raise RuntimeError(f"{operator} is not permitted during capture")
        outputs = operator(*args, **(kwargs or {}))
        if operator.namespace == "aten":
            self.calls.append((operator, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        replacements = {}
        for operator, args, kwargs, outputs in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, lambda x: replacements.get(id(x), x), (args, kwargs))
            new_outputs = operator(*args, **kwargs)
            for output, new_output in zip(tree_leaves(outputs), tree_leaves(new_outputs), strict=True):
                replacements[id(output)] = new_output


class OperatorRecorder:
    def get_generator(self):
        return torch.default_generator

    def capture(self, function):
        with OperatorRecording() as recording:
            function()
        return recording.replay


@dataclass(frozen=True)
class ConfiguredDevice(Device):
    uses_graphs: bool = True
    free_memory_bytes: int = 10**9

    def create_graph_recorder(self):
        return (super().create_graph_recorder() or OperatorRecorder()) if self.uses_graphs else None

    def get_free_memory_bytes(self):
        return self.free_memory_bytes


def create_training_data():
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (90, 16, 16, 3), dtype=torch.uint8, generator=generator)
    classes = np.arange(90) % 3
    masks = Masks(
        torch.arange(90) % 2, torch.stack([pixels[0, ..., 0] * 0, pixels[1, ..., 0]]), torch.ones(2)
    )
    return TrainingData(
        ImageSubset(pixels.numpy(), np.arange(10, 78), classes[10:78]),
        torch.eye(3)[classes[10:78]],
        ImageSubset(pixels.numpy(), np.arange(10), classes[:10]),
        torch.randn(68, 5, generator=generator),
        TableInputs(masks, pixels[80:]),
    )


def train_tensors(settings, device, state=None, save_state=None):
    """Return the weights and the optimisers' state after two epochs, with batches of 8 and of 7."""
    recipe = Recipe(layers=LAYERS, batch_size=8, epochs=2, schedule="one-cycle", mirror=True, **settings)
    state = state or TrainingState(first_epoch=1, last_epoch=2)
    with device.isolate_global_state():
        device.seed_generators(0)
        body, feature_count = build_layers(recipe.layers, Preprocessing(16, 16, 3))
        network = Network(body, feature_count, 3, InputTransform((128,), (64,)))
        train_network(network, create_training_data(), recipe, state, device, 0, save_state)
    return state.latest_tensors


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("device_name", DEVICE_NAMES)
@pytest.mark.parametrize(
    "settings",
    [
        {"optimiser": "muon", "augment": "strong"},
        {"optimiser": "adamw", "augment": "photo", "mixup": 0.4, "small_start": 0.5},
        {"optimiser": "adam", "augment": "table", "negative_fraction": 0.2},
        {"optimiser": "sgd", "augment": "shift", "momentum": 0.9},
        {"optimiser": "rmsprop", "augment": "rotate", "momentum": 0.5},
    ],
    ids=lambda settings: settings["optimiser"],
)
def test_resident_images_and_graphs_train_as_streamed_eager_steps_do(device_name, settings, caplog):
    if device_name == "cpu" and settings["optimiser"] == "rmsprop":
        pytest.skip("torch's RMSprop is capturable only on an accelerator")
    expected = train_tensors(settings, ConfiguredDevice(device_name, uses_graphs=False, free_memory_bytes=0))
    assert_identical(train_tensors(settings, ConfiguredDevice(device_name)), expected)
    assert "without a CUDA graph" not in caplog.text


@pytest.mark.parametrize("device_name", DEVICE_NAMES)
def test_resuming_with_graphs_is_exact(device_name):
    settings = {"optimiser": "muon", "augment": "photo", "mixup": 0.4}
    device = ConfiguredDevice(device_name)
    state = TrainingState(first_epoch=1, last_epoch=2)

    def interrupt_training(_state):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_tensors(settings, device, state, interrupt_training)
    assert state.next_epoch == 2
    assert_identical(train_tensors(settings, device, state), train_tensors(settings, device))


@pytest.mark.parametrize("device_name", DEVICE_NAMES)
@pytest.mark.parametrize("fault", [None, "python_value", "host_read"])
def test_only_a_graph_that_reproduces_the_step_is_replayed(device_name, fault, caplog):
    def sum_steps(device):
        total = torch.zeros(3, device=device_name)
        python_call_count = 0

        def add_values(_phase, values):
            nonlocal python_call_count
            python_call_count += 1
            scale = 1
            if fault == "python_value":
                scale = index
            elif fault == "host_read":
                scale = values[0].item()
            total.add_(values * scale + torch.rand_like(values))

        with device.isolate_global_state(), device.use_side_stream():
            device.seed_generators(0)
            run_step = CapturedStep(add_values, lambda: [total], device.create_graph_recorder())
            for index in range(8):
                run_step(None, torch.full((3,), index + 1.0, device=device_name))
        return total, python_call_count

    expected, _ = sum_steps(ConfiguredDevice(device_name, uses_graphs=False))
    with caplog.at_level(logging.WARNING):
        actual, python_call_count = sum_steps(ConfiguredDevice(device_name))
    assert_identical(actual, expected)
    assert ("without a CUDA graph" in caplog.text) == bool(fault)
    assert python_call_count == (9 if fault else 4)
