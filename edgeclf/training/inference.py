"""Subsets of images, and a network's outputs for them in bounded memory. Importing this loads no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.builder.views import View
from edgeclf_runtime.images.decoding import Pixels

if TYPE_CHECKING:
    from torch import Tensor

    from edgeclf.models.network import Network
    from edgeclf.training.device import Device

_BATCH_BYTES = 400_000  # Small enough for the activations to stay in the CPU's cache.
_GPU_BATCH_BYTES = 4_000_000
_MIN_BATCH_SIZE = 8


@dataclass(frozen=True)
class ImageSubset:
    """The images at `indices` of `pixels`, which may be memory-mapped, and their classes (-1 if unknown)."""

    pixels: Pixels
    indices: NDArray[np.int64]
    classes: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.indices)

    def load_batch(self, positions: slice | NDArray[np.int64]) -> Tensor:
        """Copy the subset's images at `positions` to a new uint8 [N, H, W, C] tensor."""
        import torch

        return torch.from_numpy(np.asarray(self.pixels[self.indices[positions]]))

    def iterate_batches(self, batch_bytes: int = _BATCH_BYTES) -> Iterator[Tensor]:
        batch_size = max(_MIN_BATCH_SIZE, batch_bytes // self.pixels[0].size)
        return (
            self.load_batch(slice(start, start + batch_size)) for start in range(0, len(self), batch_size)
        )

    def select_sample(self, max_count: int) -> ImageSubset:
        """Select at most `max_count` images, deterministically and as evenly over the classes as possible."""
        if len(self) <= max_count:
            return self
        order = np.random.default_rng(0).permutation(len(self))
        rank_in_class = np.empty(len(self), np.int64)
        for class_index in np.unique(self.classes):
            members = order[self.classes[order] == class_index]
            rank_in_class[members] = np.arange(len(members))
        positions = np.sort(np.argsort(rank_in_class, kind="stable")[:max_count])
        return ImageSubset(self.pixels, self.indices[positions], self.classes[positions])


class NetworkOutputs(NamedTuple):
    """In float32 on the CPU."""

    logits: Tensor
    features: Tensor


def run_inference(
    network: Network, subset: ImageSubset, device: Device, view: View | None = None
) -> NetworkOutputs:
    """This leaves `network` on `device`, in evaluation mode."""
    import torch

    network.eval().to(device.name)
    logits = torch.empty(len(subset), max(2, network.head.out_features))
    features = torch.empty(len(subset), network.head.in_features)
    start = 0
    with torch.no_grad(), device.autocast():
        for batch in subset.iterate_batches(_GPU_BATCH_BYTES if device.name == "cuda" else _BATCH_BYTES):
            end = start + len(batch)
            logits[start:end], features[start:end] = network.predict(
                batch.to(device.name), device.dtype, view
            )
            start = end
    return NetworkOutputs(logits, features)
