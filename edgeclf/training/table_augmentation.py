"""`--augment table`: objects cut out by their masks and composited at any angle onto generated tables.

Batches are [N, H, W, C] in pixel levels, on any device. All functions use torch's global generator.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from edgeclf.training.random_images import (
    Size,
    create_coordinates,
    generate_noise,
    generate_objects,
    generate_textures,
    resample_images,
    rotate_points,
    sample_flags,
    sample_uniform,
)

# The other masked images keep their own background, so that the model still classifies photos.
_COMPOSITE_FRACTION = 0.65
# A kiosk aligns most crops to the object's axis, so those angles are the most frequent.
_ALIGNED_FRACTION = 0.5
_ALIGNED_DEVIATION_RADIANS = 0.13
_EXTENT_GRID_SIZE = 48
_REAL_NEGATIVE_FRACTION = 0.5
_PATCH_TEXTURE_FRACTION = 0.5
_PATCH_TABLE_FRACTION = 0.2
_CALIBRATION_BATCH_COUNT = 25


def augment_on_tables(batch: Tensor, masks: Tensor, aspect_ratios: Tensor, *, mirror: bool) -> Tensor:
    """Rotate each image, and composite most of those that have a mask.

    `masks` is uint8 [N, h, w], squashed as the images are, and all zero for an image with no mask.
    `aspect_ratios` is each image's original width over its height.
    """
    with torch.device(batch.device):
        images = _to_unit_range(batch)
        alpha = masks[:, None].float() / 255
        if mirror:
            is_mirrored = sample_flags(len(images), 0.5)
            images = torch.where(is_mirrored, images.flip(3), images)
            alpha = torch.where(is_mirrored, alpha.flip(3), alpha)
        has_mask = alpha.amax((2, 3), keepdim=True) > 0
        is_composited = has_mask & sample_flags(len(images), _COMPOSITE_FRACTION)
        tables = generate_textures(len(images), images.shape[1], _get_size(images))
        composites = _composite_on_tables(*_cut_out(images, alpha, aspect_ratios.view(-1, 1, 1, 1)), tables)
        return _simulate_camera(torch.where(is_composited, composites, _warp_images(images)))


def generate_negatives(
    count: int, shape: tuple[int, ...], real_negatives: Tensor, batch: Tensor | None = None
) -> Tensor:
    """`count` images of no class, of the [H, W, C] `shape`, on the device of `real_negatives`.

    They are generated objects, empty tables, and variations of `real_negatives`, which may be empty.
    Patches of the training `batch` fill some objects and tables, so that texture alone is not familiar.
    """
    height, width, channels = shape
    with torch.device(real_negatives.device):
        textures = generate_textures(count, channels, (height, width))
        tables = generate_textures(count, channels, (height, width))
        if batch is not None:
            patches = _sample_patches(_to_unit_range(batch[torch.randint(len(batch), (count,))]))
            textures = torch.where(sample_flags(count, _PATCH_TEXTURE_FRACTION), patches, textures)
            tables = torch.where(sample_flags(count, _PATCH_TABLE_FRACTION), patches.roll(1, 0), tables)
        if len(real_negatives) == 0:
            return _simulate_camera(_composite_generated_objects(textures, tables))
        photos = _to_unit_range(real_negatives[torch.randint(len(real_negatives), (count,))])
        # Real negatives are few. Without new colours the network would memorize them.
        recoloured = (
            photos[:, torch.rand(channels).argsort()] ** sample_uniform(count, -0.5, 1, channels).exp()
        )
        photos = torch.where(sample_flags(count, 0.5), recoloured, photos)
        textures = torch.where(sample_flags(count, 0.4), _warp_images(photos, zoom=0.5), textures)
        colours, alpha = _cut_out(photos, _estimate_alpha(photos), torch.ones(count, 1, 1, 1))
        cutouts = _composite_on_tables(colours, alpha, tables)
        photos = torch.where(sample_flags(count, 0.5), cutouts, _warp_images(photos))
        is_real = sample_flags(count, _REAL_NEGATIVE_FRACTION)
        return _simulate_camera(torch.where(is_real, photos, _composite_generated_objects(textures, tables)))


def sample_calibration_negatives(shape: tuple[int, ...], real_negatives: Tensor) -> Tensor:
    """A fixed uint8 sample of `generate_negatives`, for fitting the familiarity score. CPU only."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        batches = (generate_negatives(16, shape, real_negatives) for _ in range(_CALIBRATION_BATCH_COUNT))
        return torch.cat([batch.to(torch.uint8) for batch in batches])


def append_negative_targets(
    targets: Tensor, embeddings: Tensor | None, count: int
) -> tuple[Tensor, Tensor | None]:
    """Append `count` uniform rows to `targets`, and as many one-hot rows in a new column to `embeddings`."""
    targets = functional.pad(targets, (0, 0, 0, count), value=1 / targets.shape[1])
    if embeddings is None:
        return targets, None
    return targets, torch.block_diag(embeddings, embeddings.new_ones(count, 1))


def _to_unit_range(batch: Tensor) -> Tensor:
    return batch.permute(0, 3, 1, 2).float() / 255


def _get_size(images: Tensor) -> Size:
    return images.shape[2], images.shape[3]


def _sample_angles(count: int, upside_down_fraction: float) -> Tensor:
    aligned = _ALIGNED_DEVIATION_RADIANS * torch.randn(count, 1, 1, 1)
    aligned += math.pi * sample_flags(count, upside_down_fraction)
    return torch.where(sample_flags(count, _ALIGNED_FRACTION), aligned, sample_uniform(count, 0, 2 * math.pi))


def _create_distorted_coordinates(count: int, size: Size) -> tuple[Tensor, Tensor]:
    """Pixel coordinates under a small shift, stretch, perspective and elastic deformation."""
    x, y = create_coordinates(size)
    depth = 1 + x * sample_uniform(count, -0.1, 0.1) + y * sample_uniform(count, -0.1, 0.1)
    # The stretch is small because proportions can decide the class, as with shorts and trousers.
    stretch = sample_uniform(count, -0.08, 0.08).exp()
    elasticity = sample_uniform(count, 0, 0.05) * sample_flags(count, 0.5)
    x_shift = sample_uniform(count, -0.06, 0.06) + elasticity * generate_noise(count, size, 5)
    y_shift = sample_uniform(count, -0.06, 0.06) + elasticity * generate_noise(count, size, 5)
    return x * stretch / depth + x_shift, y / stretch / depth + y_shift


def _warp_images(images: Tensor, zoom: float = 1.0) -> Tensor:
    count = len(images)
    x, y = _create_distorted_coordinates(count, _get_size(images))
    x, y = rotate_points(x, y, _sample_angles(count, upside_down_fraction=0.1))
    scale = zoom * sample_uniform(count, -0.2, 0.12).exp()
    return resample_images(images, x * scale, y * scale)


def _sample_patches(images: Tensor) -> Tensor:
    """A magnified, strongly deformed part of each image, in which no object is recognizable."""
    count, size = len(images), _get_size(images)
    x, y = rotate_points(*create_coordinates(size), sample_uniform(count, 0, 2 * math.pi))
    scale = sample_uniform(count, 0.25, 0.7)
    x = sample_uniform(count, -1, 1) + scale * (x + 0.3 * generate_noise(count, size, 4))
    y = sample_uniform(count, -1, 1) + scale * (y + 0.3 * generate_noise(count, size, 4))
    return resample_images(images, x, y)


def _cut_out(images: Tensor, alpha: Tensor, aspect_ratios: Tensor) -> tuple[Tensor, Tensor]:
    """Colours and alpha of each object in its true proportions, rotated, and scaled to fill the image."""
    count = len(images)
    angles = _sample_angles(count, upside_down_fraction=0.4)
    grid_size = (_EXTENT_GRID_SIZE, _EXTENT_GRID_SIZE)
    is_object = functional.adaptive_max_pool2d(alpha, grid_size) > 0.5
    is_object |= ~is_object.any((2, 3), keepdim=True)
    grid_x, grid_y = create_coordinates(grid_size)
    rotated_x, rotated_y = rotate_points(grid_x * aspect_ratios, grid_y, -angles)
    centre_x, radius_x = _measure_extent(rotated_x, is_object)
    centre_y, radius_y = _measure_extent(rotated_y, is_object)
    radius = torch.maximum(radius_x, radius_y) * (0.95 + 0.45 * sample_uniform(count, 0, 1).square())

    x, y = _create_distorted_coordinates(count, _get_size(images))
    x, y = rotate_points(centre_x + x * radius, centre_y + y * radius, angles)
    x = x / aspect_ratios
    return resample_images(images, x, y), resample_images(alpha, x, y, "zeros")


def _measure_extent(coordinates: Tensor, is_object: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and the half length of the range of `coordinates` where `is_object`."""
    low = coordinates.masked_fill(~is_object, math.inf).amin((2, 3), keepdim=True)
    high = coordinates.masked_fill(~is_object, -math.inf).amax((2, 3), keepdim=True)
    return (low + high) / 2, (high - low) / 2


def _estimate_alpha(images: Tensor) -> Tensor:
    """Where each image differs from the median colour of its border."""
    border = torch.cat([images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]], 2)
    difference = (
        (images - border.sort(2).values[:, :, border.shape[2] // 2, None, None]).abs().amax(1, keepdim=True)
    )
    is_different = (difference > sample_uniform(len(images), 0.08, 0.2)).float()
    return ((functional.avg_pool2d(is_different, 9, 1, 4) - 0.3) * 8).clamp(0, 1)


def _composite_generated_objects(textures: Tensor, tables: Tensor) -> Tensor:
    colours, alpha = generate_objects(textures)
    return _composite_on_tables(colours, alpha * sample_flags(len(textures), 0.92), tables)


def _composite_on_tables(colours: Tensor, alpha: Tensor, tables: Tensor) -> Tensor:
    count = len(colours)
    size = _get_size(colours)
    x, y = create_coordinates(size)
    shadow_x = (x + sample_uniform(count, -0.06, 0.06)).expand(-1, -1, *size)
    shadow_y = (y + sample_uniform(count, -0.06, 0.06)).expand(-1, -1, *size)
    shadow = resample_images(functional.interpolate(alpha, (32, 32), mode="bilinear"), shadow_x, shadow_y)
    shadow *= sample_uniform(count, 0, 0.55) * sample_flags(count, 0.6)
    return (tables * (1 - shadow)).lerp(colours, alpha)


def _simulate_camera(images: Tensor) -> Tensor:
    """Apply lighting, cast shadows, blur and sensor noise, and convert to [N, H, W, C] in pixel levels."""
    count, channels, height, width = images.shape
    size = (height, width)
    images = images.mean(1, keepdim=True).lerp(images, sample_uniform(count, 0.6, 1.35))
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, sample_uniform(count, -0.3, 0.3).exp())
    gain = (sample_uniform(count, -0.4, 0.35) + sample_uniform(count, -0.08, 0.08, channels)).exp()
    shadow = (generate_noise(count, size, 3) * sample_uniform(count, 1, 12)).sigmoid()
    images = images * gain * (1 - shadow * sample_uniform(count, 0, 0.45) * sample_flags(count, 0.3))

    half_size = (math.ceil(height / 2), math.ceil(width / 2))
    blurred = functional.interpolate(images, half_size, mode="bilinear")
    blurred = functional.interpolate(blurred, size, mode="bilinear")
    images = torch.where(sample_flags(count, 0.25), blurred, images)
    images = images + torch.randn_like(images) * sample_uniform(count, 0, 0.17).square()
    return (255 * images.clamp(0, 1)).permute(0, 2, 3, 1).contiguous()
