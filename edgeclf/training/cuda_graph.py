"""Replays a training step from a CUDA graph, once a replay has reproduced the eager step bit for bit.

A graph records kernels, not Python. So a step must take every value that varies as an input tensor, and its
only effects must be in-place updates of the state tensors. It must not modify its inputs.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

log = logging.getLogger(__name__)


class GraphRecorder(Protocol):
    def get_generator(self) -> torch.Generator: ...

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        """Return a function that replays the kernels of `function`, or raise RuntimeError."""


class CudaGraphRecorder:
    """Captures on the current stream, which must not be the default one. Its graphs share their memory."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def get_generator(self) -> torch.Generator:
        return torch.cuda.default_generators[torch.cuda.current_device()]

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        generator = self.get_generator()
        generator_state = generator.clone_state()
        graph = torch.cuda.CUDAGraph()
        try:
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                function()
            finally:
                graph.capture_end()
        except BaseException:
            # A failed capture leaves the generator in capture mode, where every eager use raises.
            generator.graphsafe_set_state(generator_state)
            raise
        return graph.replay


@dataclass
class _Graph:
    inputs: list[Tensor]
    replay: Callable[[], None] | None = None
    is_verified: bool = False


class CapturedStep[Phase: Hashable]:
    """Calls `step(phase, *inputs)`, with one graph for each phase and set of input shapes.

    For each, three calls are eager: they warm up, capture and verify. Later calls replay the graph.
    With no `recorder`, or after a graph fails, all calls are eager. The results are the same either way.
    """

    def __init__(
        self,
        step: Callable[..., None],
        list_state_tensors: Callable[[], Sequence[Tensor]],
        recorder: GraphRecorder | None,
    ) -> None:
        self._step = step
        self._list_state_tensors = list_state_tensors
        self._recorder = recorder
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, phase: Phase, *inputs: Tensor) -> None:
        key = (phase, *(tensor.shape for tensor in inputs))
        graph = self._graphs.get(key)
        if self._recorder is None:
            self._step(phase, *inputs)
        elif graph is None:
            # This call creates the optimiser's state and the libraries' handles, which a capture must not.
            self._graphs[key] = _Graph([tensor.clone() for tensor in inputs])
            self._step(phase, *inputs)
        elif graph.replay and graph.is_verified:
            _copy_tensors(graph.inputs, inputs)
            graph.replay()
        else:
            self._run_and_prepare_graph(self._recorder, graph, phase, inputs)

    def _run_and_prepare_graph(
        self, recorder: GraphRecorder, graph: _Graph, phase: Phase, inputs: Sequence[Tensor]
    ) -> None:
        """Verification is one call later than capture, so that it exposes a recorded value that varies."""
        generator = recorder.get_generator()
        initial_state = self._copy_state(generator)
        self._step(phase, *inputs)
        expected_state = self._copy_state(generator)
        try:
            if graph.replay is None:
                graph.replay = recorder.capture(lambda: self._step(phase, *graph.inputs))
            else:
                self._restore_state(generator, initial_state)
                _copy_tensors(graph.inputs, inputs)
                graph.replay()
                _check_states_equal(self._copy_state(generator), expected_state)
                graph.is_verified = True
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            log.warning("Training without a CUDA graph, which is slower but as accurate: %s", reason)
            self._recorder = None
            self._graphs.clear()
        self._restore_state(generator, expected_state)

    def _copy_state(self, generator: torch.Generator) -> list[Tensor]:
        return [generator.get_state(), *(tensor.detach().clone() for tensor in self._list_state_tensors())]

    def _restore_state(self, generator: torch.Generator, state: Sequence[Tensor]) -> None:
        generator.set_state(state[0])
        _copy_tensors(self._list_state_tensors(), state[1:])


def _check_states_equal(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    if len(actual) != len(expected) or not all(map(torch.equal, actual, expected, strict=True)):
        raise RuntimeError("a replayed step differs from the eager step")


@torch.no_grad()
def _copy_tensors(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        destination.copy_(source)
