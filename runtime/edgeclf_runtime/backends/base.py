"""The interface of a backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.images.decoding import Pixels

type Outputs = Mapping[str, NDArray[np.float32]]


class Backend(Protocol):
    name: str

    def run(self, batch: Pixels, /) -> Outputs:
        """The graph's outputs, by name, for a uint8 `batch` of shape [N, H, W, C]. Thread-safe.

        N is at least 1, and no image's outputs depend on the other images.
        """


def concatenate_outputs(parts: Sequence[Outputs]) -> Outputs:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def run_each_image(run: Callable[[Pixels], Outputs], batch: Pixels) -> Outputs:
    """Call `run` with batches of one."""
    return concatenate_outputs([run(image[None]) for image in batch])
