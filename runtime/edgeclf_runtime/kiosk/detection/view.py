"""Which part of the camera's image is the table, and which way is up."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.kiosk.detection.morphology import Mask
from edgeclf_runtime.kiosk.detection.orientation import MARGIN_FRACTION, crop_aligned, find_symmetry_axis
from edgeclf_runtime.kiosk.sources.frames import Frame

#: Left, top, right and bottom, as fractions of an image's width and height.
type Area = tuple[float, float, float, float]

type SortingMode = Literal["table", "belt"]

FULL_AREA: Area = (0.0, 0.0, 1.0, 1.0)
ROTATIONS = (0, 90, 180, 270)
MIN_AREA_SIDE = 0.05


@dataclass(frozen=True)
class TableView:
    """`area` is measured on the image as the camera sends it, before rotation.

    `rotation` is how far clockwise, in degrees, that image must be rotated to be upright.
    With `crop` off, an item's image is the whole area.
    """

    area: Area = FULL_AREA
    rotation: int = 0
    crop: bool = True

    def __post_init__(self) -> None:
        left, top, right, bottom = self.area
        if not (
            all(0 <= edge <= 1 for edge in self.area)
            and min(right - left, bottom - top) >= MIN_AREA_SIDE - 1e-9
        ):
            raise InputError(
                f"the table's area must be left, top, right and bottom from 0 to 1, "
                f"at least {MIN_AREA_SIDE} wide and high, not {list(self.area)}"
            )
        if self.rotation not in ROTATIONS:
            raise InputError(f"the rotation must be 0, 90, 180 or 270, not {self.rotation}")

    def extract_image(self, frame: Frame, subarea: Area = FULL_AREA) -> Pixels:
        """The table's area, or a `subarea` of it, upright and at full resolution."""
        pixels = crop_to_area(crop_to_area(frame.get_pixels(), self.area), subarea)
        return np.rot90(pixels, -self.rotation // 90).copy()

    def extract_aligned_image(
        self, frame: Frame, mask: Mask, max_size: int, margin_fraction: float = MARGIN_FRACTION
    ) -> Pixels:
        """The crop of `mask`, rotated from upright by at most 90 degrees onto its axis of symmetry."""
        pixels = crop_to_area(frame.get_pixels(), self.area)
        return crop_aligned(pixels, mask, self.find_axis(mask), max_size, margin_fraction)

    def find_axis(self, mask: Mask) -> float:
        """The direction, in degrees clockwise, that is up in the aligned crop of `mask`."""
        return (find_symmetry_axis(mask) + self.rotation + 90) % 180 - 90 - self.rotation


def crop_to_area(pixels: Pixels, area: Area) -> Pixels:
    """Crop `pixels` to `area`, keeping at least one pixel."""
    height, width = pixels.shape[:2]
    left = min(round(area[0] * width), width - 1)
    top = min(round(area[1] * height), height - 1)
    right = max(round(area[2] * width), left + 1)
    bottom = max(round(area[3] * height), top + 1)
    return pixels[top:bottom, left:right]
