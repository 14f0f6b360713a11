"""The backbones that a budget selects from, with the accuracies that rank them."""

from dataclasses import dataclass

import numpy as np

IMAGE_SIZES = (64, 96, 128, 160, 224)


@dataclass(frozen=True)
class Backbone:
    name: str
    pooled_features: bool
    probe_accuracies: tuple[float, ...]
    """At each of `IMAGE_SIZES`, from `bench/backbone_probe.py`."""

    def get_probe_accuracy(self, image_size: int) -> float:
        """Interpolated between the measured sizes."""
        return round(float(np.interp(image_size, IMAGE_SIZES, self.probe_accuracies)), 3)


BACKBONES = (
    Backbone("mobilenetv3_small_050.lamb_in1k", True, (0.569, 0.665, 0.695, 0.729, 0.723)),
    Backbone("mobilenetv3_small_100.lamb_in1k", True, (0.637, 0.724, 0.766, 0.779, 0.808)),
    Backbone("mobilenetv4_conv_small.e2400_r224_in1k", True, (0.643, 0.741, 0.768, 0.808, 0.853)),
    Backbone("efficientnet_lite0.ra_in1k", False, (0.676, 0.739, 0.776, 0.831, 0.856)),
)
