"""A Chromium whose camera plays a generated table, and the actions of the setup guide."""

from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edgeclf.demo.camera import Camera
from edgeclf.demo.table_video import Habits, TableVideo
from tests.support.browser import (
    assert_accessible,
    assert_no_horizontal_overflow,
    click_after_debounce,
    launch_chromium,
)
from tests.support.kiosk import encode_jpeg

_CHROMIUM_FPS = 30  # It plays an MJPEG file at this rate.
_RENDERED_FPS = 10


def draw_t_shirt(colour=(200, 30, 30)):
    half = [(60, 20), (150, 50), (245, 160), (180, 215), (135, 165), (140, 480)]
    outline = [(250 + x, y) for x, y in half] + [(250 - x, y) for x, y in reversed(half)]
    sprite = Image.new("RGBA", (500, 500))
    draw = ImageDraw.Draw(sprite)
    seam_colour = tuple(round(0.7 * channel) for channel in colour)
    draw.polygon(outline, colour, seam_colour, 3)
    draw.ellipse((182, -38, 318, 76), seam_colour)
    draw.ellipse((192, -30, 308, 40), (0, 0, 0, 0))
    for sign in (-1, 1):
        draw.line([(250 + sign * 150, 50), (250 + sign * 135, 165)], seam_colour, 2)
    draw.line([(112, 464), (388, 464)], seam_colour, 2)
    folds = np.random.default_rng(0).integers(205, 256, (5, 12), np.uint8)
    shading = np.asarray(Image.fromarray(folds).resize(sprite.size, Image.Resampling.BICUBIC)) / 255
    pixels = np.array(sprite)
    pixels[..., :3] = pixels[..., :3] * shading[..., None]
    return Image.fromarray(pixels)


def write_camera_file(path, size=(480, 270)):
    """An empty table, then a T-shirt on it, then the empty table again."""
    video = TableVideo("wood", Camera(size=size, fps=_RENDERED_FPS), Habits(hands=False, size=(0.7, 0.7)))
    video.wait(2).lay(draw_t_shirt()).wait(4).remove().wait(1)
    jpegs = (encode_jpeg(pixels) * (_CHROMIUM_FPS // _RENDERED_FPS) for _, pixels in video.frames())
    path.write_bytes(b"".join(jpegs))
    return path


@contextmanager
def launch_browser_with_camera(camera_file):
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    arguments = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={camera_file}",
    ]
    with playwright.sync_playwright() as driver:
        yield launch_chromium(driver.chromium, *arguments)


def wait_for_step(page, step):
    page.wait_for_selector(f'[data-step="{step}"]')


def press_next(page, expected_step):
    click_after_debounce(page.locator("#next"))
    wait_for_step(page, expected_step)


def check_step(page):
    assert_accessible(page)
    assert_no_horizontal_overflow(page)
