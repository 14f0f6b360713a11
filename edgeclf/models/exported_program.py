"""A `torch.export` program as a float32 module that takes any batch size."""

import io
from pathlib import Path

import torch
from torch import Tensor, nn

from edgeclf.models.program_archive import sanitize_archive
from edgeclf_runtime.errors import ModelError


class ProgramModule(nn.Module):
    """Returns the program's first floating-point output."""

    def __init__(self, program: torch.export.ExportedProgram, archive: bytes) -> None:
        super().__init__()
        self.training = False
        self.archive = archive
        input_name = program.graph_signature.user_inputs[0]
        example = next(node.meta["val"] for node in program.graph.nodes if node.name == input_name)
        if not example.is_floating_point() or example.ndim < 2:
            raise ValueError(f"its input is {example.dtype} {list(example.shape)}, not a batch of floats")
        # 0 stands for a dynamic dimension.
        self.batch_size, *self.dimensions = (size if isinstance(size, int) else 0 for size in example.shape)
        self.graph_module = program.module(check_guards=False).float()
        # The bounds of a dynamic batch size describe the export, not the computation.
        setattr(self.graph_module, "validate_inputs", False)  # noqa: B010

    def forward(self, images: Tensor) -> Tensor:
        if self.batch_size == 0 or images.shape[0] == self.batch_size:
            return self._compute_scores(images)
        padding_count = -len(images) % self.batch_size
        padded = torch.cat([images, images.new_zeros(padding_count, *images.shape[1:])])
        return torch.cat([self._compute_scores(batch) for batch in padded.split(self.batch_size)])[
            : len(images)
        ]

    def _compute_scores(self, images: Tensor) -> Tensor:
        for output in self.graph_module(images):
            if isinstance(output, Tensor) and output.is_floating_point():
                return output.reshape(images.shape[0], -1)
        raise ModelError("the program has no floating-point output: export it with its scores")


def load_exported_program(path: Path) -> ProgramModule:
    archive = sanitize_archive(path)
    try:
        return ProgramModule(torch.export.load(io.BytesIO(archive)), archive)
    except Exception as error:  # The deserializer's errors share no other base.
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f"{path} cannot be loaded by torch {torch.__version__}: {cause}") from error
