"""Augmentation of whole [N, H, W, C] batches from 0 to 255, on their device, with its default generator.

Batches are shuffled, so any slice of one is a random subset.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from edgeclf.models.recipe import Recipe

_SIDE_PER_SHIFT_PIXEL = 28
_STRONG_SIDE_PER_SHIFT_PIXEL = 14
_STRONG_END_PROGRESS = 0.92  # The last steps train on images like those at inference.
_STRONG_CUTOUT_PROBABILITY = 0.5
_MIN_CUTOUT_HALF_SIDE = 0.1  # As a fraction of the image's side.
_CUTOUT_HALF_SIDE_RANGE = 0.17
_JPEG_BLOCK_SIDE = 8


@dataclass(frozen=True)
class _PhotoSettings:
    """Each `max_` value is the bound of a uniform distribution around zero."""

    small_start_scale: float = 0.8
    images_per_degraded_image: int = 8
    jpeg_step_range: tuple[float, float] = (4, 16)  # Of the lowest frequency: JPEG qualities 80 to 30.
    jpeg_step_growth: float = 0.8  # For each horizontal or vertical frequency index.
    jpeg_chroma_step_factor: float = 2
    blur_scales: tuple[float, ...] = (0.45, 0.6, 0.75)
    cutout_probability: float = 0.25
    max_angle_radians: float = 0.2
    max_extra_angle_radians: float = 0.6
    extra_angle_probability: float = 0.1
    rotate_extra_angle_probability: float = 0.3
    max_log_zoom: float = 0.16
    mean_log_zoom: float = -0.05
    max_log_stretch: float = 0.08  # Small: the aspect ratio can be the class, as with shorts and trousers.
    max_translation_half_sides: float = 0.1
    max_perspective: float = 0.1
    max_saturation_change: float = 0.35
    max_log_contrast: float = 0.3
    max_log_exposure: float = 0.3
    max_log_channel_gain: float = 0.07


_PHOTO = _PhotoSettings()


class AugmentationPhase(NamedTuple):
    """The settings that change during a schedule."""

    is_strong: bool = False
    is_small: bool = False


def get_augmentation_phase(recipe: Recipe, progress: float) -> AugmentationPhase:
    """`progress` runs from 0 to 1 over the schedule."""
    return AugmentationPhase(
        is_strong=recipe.augment == "strong" and progress < _STRONG_END_PROGRESS,
        is_small=progress < recipe.small_start,
    )


def augment_batch(batch: Tensor, recipe: Recipe, phase: AugmentationPhase) -> Tensor:
    if recipe.augment == "none":
        return batch
    with torch.device(batch.device):
        if recipe.augment in ("photo", "rotate"):
            return _augment_photos(batch, recipe, phase)
        side_per_shift_pixel = _STRONG_SIDE_PER_SHIFT_PIXEL if phase.is_strong else _SIDE_PER_SHIFT_PIXEL
        batch = _shift_images(batch, max_shift=max(1, round(batch.shape[1] / side_per_shift_pixel)))
        if recipe.mirror:
            batch[::2] = batch[::2].flip(2)
        return _apply_cutout(batch, _STRONG_CUTOUT_PROBABILITY) if phase.is_strong else batch


def _sample_uniform(count: int, bound: float) -> Tensor:
    return (2 * torch.rand(count) - 1) * bound


def _shift_images(batch: Tensor, max_shift: int) -> Tensor:
    """Translate each image by up to `max_shift` pixels along each axis, and repeat its edges."""
    count, height, width, _ = batch.shape
    row_shifts, column_shifts = torch.randint(-max_shift, max_shift + 1, (2, count, 1))
    rows = (torch.arange(height) + row_shifts).clamp(0, height - 1)
    columns = (torch.arange(width) + column_shifts).clamp(0, width - 1)
    batch = batch[torch.arange(count)[:, None], rows]
    return batch.gather(2, columns[:, None, :, None].expand_as(batch))


def _apply_cutout(batch: Tensor, probability: float) -> Tensor:
    """Fill one random rectangle of each selected image with a random grey."""
    count, height, width, _ = batch.shape

    def sample_interval_mask(side: int) -> Tensor:
        half_length = side * (_MIN_CUTOUT_HALF_SIDE + _CUTOUT_HALF_SIDE_RANGE * torch.rand(count, 1))
        center = side * torch.rand(count, 1)
        return (torch.arange(side) - center).abs() < half_length

    row_mask = sample_interval_mask(height) & (torch.rand(count, 1) < probability)
    column_mask = sample_interval_mask(width)
    fill_values = torch.randint(256, (count, 1, 1, 1)).to(batch.dtype)
    return torch.where(row_mask[:, :, None, None] & column_mask[:, None, :, None], fill_values, batch)


def _augment_photos(batch: Tensor, recipe: Recipe, phase: AugmentationPhase) -> Tensor:
    images = batch.permute(0, 3, 1, 2).to(torch.float32, copy=True)
    degraded_count = len(batch) // _PHOTO.images_per_degraded_image
    if degraded_count:
        images[:degraded_count] = _add_jpeg_artifacts(images[:degraded_count])
    # Early steps learn as much from smaller images, which cost less.
    scale = _PHOTO.small_start_scale if phase.is_small else 1.0
    images = _warp_images(images, (round(batch.shape[1] * scale), round(batch.shape[2] * scale)), recipe)
    if degraded_count:
        images[-degraded_count:] = _blur_images(images[-degraded_count:])
    return _apply_cutout(_jitter_colours(images), _PHOTO.cutout_probability)


def _blur_images(images: Tensor) -> Tensor:
    """Downscale each image of [N, C, H, W] by a random one of `blur_scales`, and restore its size."""
    size = images.shape[2:]
    versions = []
    for scale in _PHOTO.blur_scales:
        downscaled = functional.interpolate(images, [math.ceil(side * scale) for side in size])
        versions.append(functional.interpolate(downscaled, size, mode="bilinear"))
    return torch.stack(versions)[torch.randint(len(versions), (len(images),)), torch.arange(len(images))]


def _add_jpeg_artifacts(images: Tensor) -> Tensor:
    """Quantize the block DCT coefficients of [N, C, H, W], as JPEG does. A codec would need the host."""
    count, _, height, width = images.shape
    side = _JPEG_BLOCK_SIDE
    frequencies = torch.arange(side)[:, None]
    basis = functional.normalize(((torch.arange(side) + 0.5) * frequencies * (math.pi / side)).cos())
    padded = functional.pad(images, (0, -width % side, 0, -height % side), "replicate")
    coefficients = basis @ padded.unfold(2, side, side).unfold(3, side, side) @ basis.T
    steps = torch.empty(count, 1, 1, 1, 1, 1).uniform_(*_PHOTO.jpeg_step_range)
    steps = steps * (1 + _PHOTO.jpeg_step_growth * (frequencies + frequencies.T))
    chroma_steps = _PHOTO.jpeg_chroma_step_factor * steps
    luma = coefficients.mean(1, keepdim=True)
    chroma = coefficients - luma
    quantized = (luma / steps).round() * steps + (chroma / chroma_steps).round() * chroma_steps
    blocks = basis.T @ quantized @ basis
    return blocks.transpose(3, 4).reshape(padded.shape)[:, :, :height, :width].clamp(0, 255)


def _sample_angles(count: int, any_orientation: bool) -> Tensor:
    angles = _sample_uniform(count, _PHOTO.max_angle_radians)
    probability = _PHOTO.rotate_extra_angle_probability if any_orientation else _PHOTO.extra_angle_probability
    extra_angles = _sample_uniform(count, _PHOTO.max_extra_angle_radians)
    angles += torch.where(torch.rand(count) < probability, extra_angles, 0)
    if any_orientation:
        angles += torch.randint(4, (count,)) * (math.pi / 2)
    return angles


def _warp_images(images: Tensor, size: tuple[int, int], recipe: Recipe) -> Tensor:
    """Apply rotation, zoom, translation and perspective to [N, C, H, W], in one resampling."""
    count = len(images)
    angles = _sample_angles(count, any_orientation=recipe.augment == "rotate")
    zoom = (_sample_uniform(count, _PHOTO.max_log_zoom) + _PHOTO.mean_log_zoom).exp()
    stretch = _sample_uniform(count, _PHOTO.max_log_stretch).exp()
    scale_x = zoom * stretch
    scale_y = zoom / stretch
    if recipe.mirror:
        scale_x[::2] *= -1
    shift_x, shift_y = (_sample_uniform(count, _PHOTO.max_translation_half_sides) for _ in range(2))
    tilt_x, tilt_y = (_sample_uniform(count, _PHOTO.max_perspective) for _ in range(2))
    rows = [
        [scale_x * angles.cos(), -scale_y * angles.sin(), shift_x],
        [scale_x * angles.sin(), scale_y * angles.cos(), shift_y],
        [tilt_x, tilt_y, torch.ones(count)],
    ]
    homography = torch.stack([torch.stack(row, 1) for row in rows], 1)
    y, x = torch.meshgrid(*((2 * torch.arange(side) + 1) / side - 1 for side in size), indexing="ij")
    points = homography @ torch.stack([x, y, torch.ones_like(x)]).flatten(1)
    grid = (points[:, :2] / points[:, 2:]).view(count, 2, *size).permute(0, 2, 3, 1)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _jitter_colours(images: Tensor) -> Tensor:
    """Apply exposure, contrast, saturation and white balance as one matrix, from NCHW to NHWC.

    Hue is kept, since it may be the class.
    """
    count, channels, height, width = images.shape
    saturation = 1 + _sample_uniform(count, _PHOTO.max_saturation_change).view(-1, 1, 1)
    contrast = _sample_uniform(count, _PHOTO.max_log_contrast).exp().view(-1, 1, 1)
    log_exposure = _sample_uniform(count, _PHOTO.max_log_exposure).view(-1, 1, 1)
    log_channel_gain = _sample_uniform(count * channels, _PHOTO.max_log_channel_gain).view(count, 1, -1)
    gain = (log_exposure + log_channel_gain).exp()
    matrix = (saturation * torch.eye(channels) + (1 - saturation) / channels) * contrast * gain
    approximate_mean = images[:, :, ::8, ::8].mean((1, 2, 3)).view(-1, 1, 1)
    offset = approximate_mean * (1 - contrast) * gain
    jittered = torch.baddbmm(offset, images.flatten(2).transpose(1, 2), matrix)
    return jittered.clamp_(0, 255).view(count, height, width, channels)
