"""A frozen or covered camera."""

from types import SimpleNamespace

import numpy as np
import pytest

from edgeclf_runtime.kiosk.detection.events import CameraHealth
from edgeclf_runtime.kiosk.detection.watcher import TableWatcher
from edgeclf_runtime.kiosk.pipeline.table import Table
from edgeclf_runtime.kiosk.sources.frames import ArrayFrame, JpegFrame
from tests.support.kiosk import encode_jpeg, render_table

FPS = 4
TABLE = np.random.default_rng(0).integers(100, 170, (30, 40, 3)).repeat(4, 0).repeat(4, 1)


def generate_noisy_images(seconds, repeat_count=1):
    random = np.random.default_rng(seconds)
    images = [TABLE + random.integers(-2, 3, TABLE.shape) for _ in range(seconds * FPS // repeat_count)]
    return [image for image in images for _ in range(repeat_count)]


def list_frozen_seconds(images):
    watcher = TableWatcher()
    frozen_seconds = []
    for index, image in enumerate(images):
        watcher.process_frame(ArrayFrame(image.astype(np.uint8), index / FPS))
        if watcher.health.frozen:
            frozen_seconds.append(index / FPS)
    return frozen_seconds


@pytest.mark.parametrize("repeat_count", [1, 2])
def test_a_repeated_frame_is_frozen_after_4_seconds_until_the_noise_returns(repeat_count):
    images = [*generate_noisy_images(4, repeat_count), *[TABLE] * 6 * FPS, *generate_noisy_images(1)]
    frozen_seconds = list_frozen_seconds(images)
    assert (frozen_seconds[0], frozen_seconds[-1]) == (8, 9.75)


def test_a_noise_free_scene_is_not_frozen_even_after_motion():
    images = [TABLE.copy() for _ in range(10)]
    for index, image in enumerate(images):
        image[40:80, 10 * index : 10 * index + 40] = (200, 30, 30)
    assert list_frozen_seconds([TABLE, *images, *[images[-1]] * 8 * FPS]) == []


def test_an_overexposed_white_table_is_not_frozen():
    assert list_frozen_seconds([*generate_noisy_images(3), *[np.full_like(TABLE, 255)] * 8 * FPS]) == []


def test_a_stream_that_changes_only_at_keyframes_is_not_frozen():
    assert list_frozen_seconds(generate_noisy_images(48, repeat_count=6 * FPS)) == []


@pytest.mark.parametrize("is_recording", [False, True])
def test_only_a_camera_can_be_frozen(is_recording):
    table = Table(SimpleNamespace(is_recording=is_recording))
    table.update_health(CameraHealth(frozen=True))
    assert table.health.frozen != is_recording


@pytest.mark.parametrize(("is_textured", "level"), [(True, 155), (True, 230), (True, 255), (False, 240)])
def test_a_pale_view_is_a_cover_only_if_the_table_has_a_texture(is_textured, level):
    pale_jpeg = encode_jpeg(np.full((360, 480, 3), level))
    table_jpeg = render_table() if is_textured else encode_jpeg(np.full((360, 480, 3), 210))
    watcher = TableWatcher()
    for index, jpeg in enumerate([*[table_jpeg] * FPS, *[pale_jpeg] * 5 * FPS]):
        watcher.process_frame(JpegFrame(jpeg, index / FPS))
    assert watcher.health == CameraHealth(covered=is_textured)
