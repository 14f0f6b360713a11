"""Delivers batches of training images to the device that augments them."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from edgeclf.training.device import Device
from edgeclf.training.inference import ImageSubset

_MAX_FREE_MEMORY_FRACTION = 0.3  # The rest is for activations, which a graph holds a second time.
_UPLOAD_BYTES = 64_000_000
_MAX_PREFETCHED_BATCHES = 3


class ImageFeed:
    """Holds `images` on the device if they fit. Otherwise it copies each batch through pinned memory."""

    def __init__(self, images: ImageSubset, device: Device) -> None:
        self._images = images
        self._device_name = device.data_device_name
        self._resident_pixels = None
        if len(images) * images.pixels[0].size <= _MAX_FREE_MEMORY_FRACTION * device.get_free_memory_bytes():
            self._resident_pixels = self._upload_images()

    def iterate_batches(self, order: Tensor, batch_count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Split the CPU indices `order`. Yield each batch's indices and uint8 pixels, on the device."""
        device_indices = order.to(self._device_name).tensor_split(batch_count)
        if self._resident_pixels is None:
            pixels = self._stream_pixels(order.tensor_split(batch_count))
        else:
            pixels = (self._resident_pixels[indices] for indices in device_indices)
        return zip(device_indices, pixels, strict=True)

    def _upload_images(self) -> Tensor:
        """Copy in chunks, since the images may be memory-mapped and larger than the host's memory."""
        image = self._images.pixels[0]
        pixels = torch.empty(len(self._images), *image.shape, dtype=torch.uint8, device=self._device_name)
        chunk_size = max(1, _UPLOAD_BYTES // image.size)
        for start in range(0, len(pixels), chunk_size):
            chunk = slice(start, start + chunk_size)
            pixels[chunk] = self._images.load_batch(chunk)
        return pixels

    def _stream_pixels(self, batch_indices: Sequence[Tensor]) -> Iterator[Tensor]:
        """CUDA copies and steps are asynchronous, so the host reads ahead while earlier steps run."""
        pending_copies: deque[torch.Event] = deque()
        for indices in batch_indices:
            pixels = self._images.load_batch(indices.numpy())
            if self._device_name == "cuda":
                pixels = pixels.pin_memory().to(self._device_name, non_blocking=True)
            pending_copies.append(torch.get_device_module(self._device_name).Event())
            pending_copies[-1].record()
            if len(pending_copies) > _MAX_PREFETCHED_BATCHES:
                pending_copies.popleft().synchronize()
            yield pixels
