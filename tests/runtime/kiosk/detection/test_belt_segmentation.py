import numpy as np
import pytest

from edgeclf_runtime.kiosk.detection.belt_surface import BeltSurface
from edgeclf_runtime.kiosk.detection.belt_tracking import BeltTracker

SHAPE = (90, 160)
STEP_PIXELS = 8


def create_image(colour, brightness=1.0):
    return (np.reshape(colour, (3, 1, 1)) * brightness * np.ones(SHAPE)).clip(0, 255).astype(np.float32)


def count_crossings(images):
    tracker = BeltTracker(images[0], 0)
    crossing_count = 0
    for index, image in enumerate(images):
        tracker.process_image(image, index / 15)
        for track in tracker.tracks:
            if not track.has_crossed and tracker.measure_remaining_pixels(track) <= 0:
                tracker.mark_crossed(track)
                crossing_count += 1
    return crossing_count


def draw_rectangles(column_ranges):
    image = create_image((120, 120, 120))
    for start, stop in column_ranges:
        image[:, 20:70, max(0, start) : max(0, stop)] = np.reshape((200, 30, 30), (3, 1, 1))
    return image


def test_clipped_squares_of_a_tinted_belt_are_not_objects():
    rows, columns = np.indices(SHAPE)
    images = []
    for shift in range(0, 24 * STEP_PIXELS, STEP_PIXELS):
        squares = rows // 12 % 2 + (columns - shift) // 12 % 2 - 1
        images.append(create_image((190, 208, 192), 1 + 0.22 * squares + columns / 800))
    assert (images[0] == 255).all(axis=0).any()
    assert count_crossings(images) == 0


def test_an_initial_object_that_differs_from_the_belt_only_in_hue_is_not_learned_as_belt():
    belt = create_image((90, 72, 68))
    image = belt.copy()
    image[:, 20:70, 90:150] = np.reshape((78, 74, 85), (3, 1, 1))
    surface = BeltSurface(image)
    assert np.abs(surface.expected_image - belt).max() < 2
    [region] = surface.find_objects(image, np.zeros(SHAPE, bool))
    assert region[22:68, 92:148].all()


@pytest.mark.parametrize(("gap_pixels", "expected_count"), [(3, 1), (4, 1), (5, 2)])
def test_parallel_objects_such_as_shoes_give_one_item_only_across_a_narrow_gap(gap_pixels, expected_count):
    images = [
        draw_rectangles([(front - 20, front), (front - 40 - gap_pixels, front - 20 - gap_pixels)])
        for front in range(0, 160, STEP_PIXELS)
    ]
    assert count_crossings(images) == expected_count
