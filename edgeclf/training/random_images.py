"""Generated textures and objects: float [N, C, H, W] from 0 to 1, on torch's default device.

All functions use torch's global generator.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

type Size = tuple[int, int]

_PART_COUNT = 6


def sample_uniform(count: int, low: float, high: float, channels: int = 1) -> Tensor:
    """[count, channels, 1, 1], which broadcasts over a batch."""
    return torch.empty(count, channels, 1, 1).uniform_(low, high)


def sample_flags(count: int, probability: float) -> Tensor:
    return sample_uniform(count, 0, 1) < probability


def sample_colours(count: int, channels: int) -> Tensor:
    """Colours of every brightness. Most have low saturation, as real surfaces do."""
    saturation = sample_uniform(count, 0, 1).square()
    return sample_uniform(count, 0.03, 0.97).lerp(sample_uniform(count, 0, 1, channels), saturation)


def create_coordinates(size: Size) -> tuple[Tensor, Tensor]:
    """The x and y of the pixel centres, from -1 to 1, as [1, 1, 1, W] and [1, 1, H, 1]."""
    y, x = ((2 * torch.arange(length) + 1) / length - 1 for length in size)
    return x.view(1, 1, 1, -1), y.view(1, 1, -1, 1)


def rotate_points(x: Tensor, y: Tensor, radians: Tensor) -> tuple[Tensor, Tensor]:
    cosine, sine = radians.cos(), radians.sin()
    return x * cosine - y * sine, x * sine + y * cosine


def resample_images(images: Tensor, x: Tensor, y: Tensor, padding_mode: str = "reflection") -> Tensor:
    """The values of `images` at the coordinates `x` and `y`, each [N, 1, H, W]."""
    grid = torch.stack([x[:, 0], y[:, 0]], 3)
    return functional.grid_sample(images, grid, padding_mode=padding_mode, align_corners=False)


def generate_noise(count: int, size: Size, cell_count: int) -> Tensor:
    """Smooth noise with a mean of 0, [count, 1, H, W]."""
    return functional.interpolate(torch.randn(count, 1, cell_count, cell_count), size, mode="bilinear")


def generate_textures(count: int, channels: int, size: Size) -> Tensor:
    """Plain, grained, speckled, striped, checked and tiled surfaces, at any angle."""
    x, y = rotate_points(*create_coordinates(size), sample_uniform(count, 0, 2 * math.pi))
    frequency = sample_uniform(count, math.log(4), math.log(70)).exp()
    waviness = generate_noise(count, size, 5) * sample_uniform(count, 0, 3) * sample_flags(count, 0.4)
    sharpness = sample_uniform(count, 0, 3).exp()
    # An offset near 1 leaves thin lines, such as the joints of tiles.
    offset = sample_uniform(count, 0.8, 0.99) * sample_flags(count, 0.35)
    rows = (((frequency * y + waviness).sin() - offset) * sharpness / (1 - offset)).sigmoid()
    columns = (((frequency * x).sin() - offset) * sharpness / (1 - offset)).sigmoid()
    pattern = (rows + columns * sample_flags(count, 0.5)) / 2
    pattern = pattern * sample_uniform(count, 0.1, 1) * sample_flags(count, 0.55)
    base_colour = sample_colours(count, channels)
    shade_colour = base_colour * sample_uniform(count, 0.2, 1.4)
    pattern_colour = torch.where(sample_flags(count, 0.3), sample_colours(count, channels), shade_colour)

    grain_x = x * sample_uniform(count, -3, 0.5).exp()
    grain_y = y * sample_uniform(count, -1.5, 0.5).exp()
    grain = resample_images(torch.randn(count, 1, 64, 64), grain_x, grain_y)
    variation = grain * sample_uniform(count, 0, 0.45).square()
    variation += generate_noise(count, size, 12) * sample_uniform(count, 0, 0.3).square()
    return (base_colour.lerp(pattern_colour, pattern) * (1 + variation)).clamp(0, 1)


def generate_objects(textures: Tensor) -> tuple[Tensor, Tensor]:
    """Colours and alpha of objects built from shaded superellipses, each filled from `textures`."""
    count, channels, height, width = textures.shape
    textures = _add_surface_detail(textures)
    colours = textures
    alpha = torch.zeros(count, 1, height, width)
    is_flat = sample_flags(count, 0.25)
    for part_index in range(_PART_COUNT):
        distance, x = _generate_shape(count, (height, width), is_main_part=part_index == 0)
        part_alpha = ((1 - distance) * 40).clamp(0, 1)
        if part_index:
            is_ring = sample_flags(count, 0.25)
            is_decal = sample_flags(count, 0.5)
            part_alpha *= ((distance - 0.7 * is_ring) * 40 + ~is_ring).clamp(0, 1)
            part_alpha *= torch.where(is_decal, alpha, 1) * sample_flags(count, 0.5)
        roundness = sample_uniform(count, -0.2, 0.6) * distance.clamp_max(1) ** 3
        highlight = (-30 * (x - sample_uniform(count, -0.7, 0.7)).square()).exp()
        highlight *= sample_uniform(count, 0, 0.7) * sample_flags(count, 0.4)
        shaded = textures.roll(part_index, 0) * (1 - roundness) + highlight
        flat = torch.where(sample_flags(count, 0.5), sample_colours(count, channels), colours[..., :1, :1])
        colours = torch.lerp(colours, torch.where(is_flat, flat, shaded), part_alpha)
        alpha = torch.maximum(alpha, part_alpha)
    # Glass shows the table through it, except at its outline and highlights.
    is_transparent = sample_flags(count, 0.12)
    is_edge = functional.avg_pool2d(alpha, 5, 1, 2) < 0.95
    opacity = (sample_uniform(count, 0.1, 0.6) + 0.3 * generate_noise(count, (height, width), 14)).clamp(0, 1)
    return colours.clamp(0, 1), alpha * torch.where(is_transparent & ~is_edge, opacity, 1)


def _add_surface_detail(textures: Tensor) -> Tensor:
    """Give some of `textures` creases, metallic reflections, or printed shapes and lines of text."""
    count, channels, height, width = textures.shape
    size = (height, width)
    x, y = rotate_points(*create_coordinates(size), sample_uniform(count, 0, 2 * math.pi))

    creases = generate_noise(count, size, 5).sign() + generate_noise(count, size, 9).tanh().abs() * 2 - 1
    textures = textures * (1 + creases * sample_uniform(count, 0.03, 0.2) * sample_flags(count, 0.3))

    phase = x * sample_uniform(count, 2, 14) + generate_noise(count, size, 6) * sample_uniform(count, 0, 2)
    reflections = 0.5 + 0.3 * phase.sin() + 0.2 * (2.7 * phase).sin()
    textures = textures.lerp(reflections, sample_uniform(count, 0.3, 1) * sample_flags(count, 0.25))

    shapes = (generate_noise(count, size, 8) * 20 - 10).sigmoid() * sample_flags(count, 0.25)
    textures = textures.lerp(sample_uniform(count, 0, 1, channels), shapes)

    lines_per_unit = sample_uniform(count, 3, 12)
    glyph_noise = torch.randn(count, 1, 96, 96)
    glyphs = resample_images(glyph_noise, x * lines_per_unit / 10, y * lines_per_unit / 14)
    is_text = ((2 * math.pi * lines_per_unit * y).sin() > -0.3) & (generate_noise(count, size, 3) > -0.2)
    ink = (6 * glyphs).sigmoid() * is_text * sample_flags(count, 0.3)
    return textures.lerp(sample_flags(count, 0.3).to(textures.dtype), ink)


def _generate_shape(count: int, size: Size, *, is_main_part: bool) -> tuple[Tensor, Tensor]:
    """A distance field that is 1 on the shape's outline, and the x coordinate within the shape."""
    max_shift, min_radius, max_radius = (0.1, 0.25, 0.85) if is_main_part else (0.55, 0.06, 0.5)
    x, y = create_coordinates(size)
    x = x - sample_uniform(count, -max_shift, max_shift)
    y = y - sample_uniform(count, -max_shift, max_shift)
    x, y = rotate_points(x, y, sample_uniform(count, 0, 2 * math.pi) * sample_flags(count, 0.5))
    y = y / sample_uniform(count, min_radius, max_radius)
    taper = sample_uniform(count, -0.4, 0.4) * sample_flags(count, 0.4)
    x = x / sample_uniform(count, min_radius, max_radius) / (1 + taper * y.clamp(-1, 1))
    exponent = torch.where(sample_flags(count, 0.4), 2, sample_uniform(count, 0.2, 3).exp())
    distance = (x.abs() ** exponent + y.abs() ** exponent) ** (1 / exponent)
    irregularity = generate_noise(count, size, 7) * sample_uniform(count, 0, 0.4) * sample_flags(count, 0.35)
    return (distance + irregularity).clamp_max(2), x
