"""The geometry of the resize modes."""

import math
from typing import Literal, NamedTuple

type ResizeMode = Literal["squash", "crop", "pad"]
type Interpolation = Literal["bilinear", "bicubic", "fast-bilinear"]
type Size = tuple[int, int]
type Box = tuple[float, float, float, float]

RESIZE_MODES: tuple[ResizeMode, ...] = ("squash", "crop", "pad")
INTERPOLATIONS: tuple[Interpolation, ...] = ("bilinear", "bicubic", "fast-bilinear")


class ResizePlan(NamedTuple):
    """Scale the whole image to `scaled_size`, then keep `kept_size` at `offset`. All are (x, y) in pixels."""

    scaled_size: Size
    kept_size: Size
    offset: tuple[int, int] = (0, 0)

    def compute_source_box(self, stored_size: tuple[float, float], orientation: int) -> Box:
        """The kept region in the coordinates of the stored image, before its EXIF `orientation` applies."""
        left, top = self.offset
        width, height = self.kept_size
        scaled_width, scaled_height = self.scaled_size
        if orientation in (2, 3, 6, 7):
            left = scaled_width - width - left
        if orientation in (3, 4, 7, 8):
            top = scaled_height - height - top
        x_range = left / scaled_width, (left + width) / scaled_width
        y_range = top / scaled_height, (top + height) / scaled_height
        if orientation >= 5:
            x_range, y_range = y_range, x_range
        stored_width, stored_height = stored_size
        return (
            x_range[0] * stored_width,
            y_range[0] * stored_height,
            x_range[1] * stored_width,
            y_range[1] * stored_height,
        )


def plan_resize(upright_size: Size, output_size: Size, resize: ResizeMode, crop_ratio: float) -> ResizePlan:
    if resize == "crop":
        return _plan_crop(upright_size, output_size, crop_ratio)
    if resize == "pad":
        scale = min(output_size[0] / upright_size[0], output_size[1] / upright_size[1])
        size = max(1, round(upright_size[0] * scale)), max(1, round(upright_size[1] * scale))
        return ResizePlan(size, size)
    return ResizePlan(output_size, output_size)


def compute_centre_offset(outer_size: Size, inner_size: Size) -> tuple[int, int]:
    """Rounds half to even, as torchvision's `CenterCrop` and Pillow's `ImageOps.pad` do."""
    return round((outer_size[0] - inner_size[0]) / 2), round((outer_size[1] - inner_size[1]) / 2)


def _plan_crop(upright_size: Size, output_size: Size, crop_ratio: float) -> ResizePlan:
    """Rounds as timm's `Resize(floor(size / crop_ratio))` followed by `CenterCrop(size)` does."""
    width, height = upright_size
    # The epsilon keeps 224 / (224 / 232) at 232.
    min_width, min_height = (math.floor(side / crop_ratio + 1e-6) for side in output_size)
    if width * min_height >= height * min_width:
        scaled_size = width * min_height // height, min_height
    else:
        scaled_size = min_width, height * min_width // width
    return ResizePlan(scaled_size, output_size, compute_centre_offset(scaled_size, output_size))
