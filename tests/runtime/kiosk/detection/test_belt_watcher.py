from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgeclf.demo.belt_video import BeltVideo
from edgeclf.demo.sprites import draw_arm, draw_shadow
from edgeclf.demo.table_video import Habits, TableVideo
from edgeclf_runtime.kiosk.detection.belt_watcher import BeltWatcher
from edgeclf_runtime.kiosk.detection.passing import MIN_PASS_COUNT
from edgeclf_runtime.kiosk.detection.view import TableView
from edgeclf_runtime.kiosk.detection.watcher import TableWatcher
from edgeclf_runtime.kiosk.sources.frames import ArrayFrame
from tests.support.belt import CAMERA, COLOUR_ORDER, SPEED, create_belt, draw_object, identify_colour
from tests.support.table import detect_events, generate_frames


def detect_crossings(frames, watcher=None):
    return list(detect_events(frames, watcher or BeltWatcher()))


def list_colours(crossings):
    return tuple(identify_colour(crossing.capture.item.crops[-1]) for crossing in crossings)


def assert_one_item_each(video, frames=None, colours=COLOUR_ORDER, watcher=None):
    crossings = detect_crossings(frames or generate_frames(video), watcher)
    assert list_colours(crossings) == colours
    delays = np.array([crossing.seconds for crossing in crossings]) - video.list_crossing_seconds()
    assert delays.min() > -0.05 and delays.max() < 0.15
    return crossings


def overlay_frames(video, sprite, get_corner):
    for seconds, pixels in video.frames():
        image = Image.fromarray(pixels)
        image.paste(sprite, tuple(map(round, get_corner(seconds))), sprite)
        yield ArrayFrame(np.asarray(image), seconds)


@pytest.mark.parametrize(
    ("surface", "degrees"), [("plain", 0), ("wood", 90), ("cloth", 180), ("speckled", 270), ("tiles", 35)]
)
def test_each_object_gives_one_item_in_any_direction_on_any_moving_texture(surface, degrees):
    watcher = BeltWatcher()
    assert_one_item_each(
        create_belt(surface, direction_degrees=degrees).run_until_empty(SPEED), watcher=watcher
    )
    assert abs((watcher.axis_degrees - degrees + 90) % 180 - 90) <= 8


def test_identical_objects_close_together_are_counted_and_cropped_apart():
    colours = ("red",) * 4
    video = create_belt(colours=colours, gap_pixels=10).run_until_empty(SPEED)
    crop = assert_one_item_each(video, colours=colours)[1].capture.item.crops[-1].astype(int)
    assert (crop[:, [0, -1], 0] - crop[:, [0, -1], 1]).max() < 60


def test_objects_side_by_side_give_an_item_each():
    video = BeltVideo("plain", CAMERA).add(draw_object("red", (60, 60)), lateral_pixels=-45)
    video.add(draw_object("blue", (60, 60)), -60, lateral_pixels=45).run_until_empty(SPEED)
    assert sorted(list_colours(detect_crossings(generate_frames(video)))) == ["blue", "red"]


@pytest.mark.parametrize("surface", ["plain", "speckled"])
def test_stopping_jittering_and_reversing_on_the_line_repeat_no_item(surface):
    video = create_belt(surface).run(0, 0.5).run_to_line(SPEED, 0).run(0, 4)
    for _ in range(3):
        video.run(-80, 0.2).run(80, 0.2)
    video.run(-SPEED, 0.3).run_until_empty(SPEED)
    assert list_colours(detect_crossings(generate_frames(video))) == COLOUR_ORDER


def test_a_slow_belt():
    video = create_belt(colours=("red",), front_pixels=-30).run_to_line(12, 0).run(12, 1)
    [crossing] = detect_crossings(generate_frames(video))
    assert crossing.seconds == pytest.approx(video.list_crossing_seconds()[0], abs=0.3)


def test_the_frame_of_a_stopped_belt_is_preferred_to_a_blurred_one():
    video = create_belt(colours=("red",), gap_pixels=0).run(SPEED, 0.6).run(0, 1).run_until_empty(SPEED)
    [crossing] = detect_crossings(generate_frames(video))
    assert 0.6 <= crossing.capture.frame.seconds <= 1.6


@pytest.mark.parametrize(("front_pixels", "first_index"), [(-60, 0), (-100, 0), (-190, 1)])
def test_an_object_in_view_at_the_start_gives_an_item_unless_it_is_past_the_line(front_pixels, first_index):
    video = create_belt("wood", front_pixels=front_pixels).run_until_empty(SPEED)
    assert list_colours(detect_crossings(generate_frames(video))) == COLOUR_ORDER[first_index:]


def test_a_step_in_exposure_changes_nothing():
    video = create_belt("speckled").run_until_empty(SPEED)
    frames = (
        ArrayFrame((pixels * (0.5 if 0.9 < seconds < 1.8 else 1)).astype(np.uint8), seconds)
        for seconds, pixels in video.frames()
    )
    assert_one_item_each(video, frames)


def test_rails_and_a_fixture_are_background():
    steady_camera = replace(CAMERA, flicker=0, swing=0, auto_exposure=0)  # The overlay has no exposure.
    video = create_belt("speckled", camera=steady_camera).run_until_empty(SPEED)
    fixtures = Image.new("RGBA", CAMERA.size)
    for box in ((0, 0, 320, 20), (0, 160, 320, 180)):
        fixtures.paste((235, 225, 60, 255), box)
    fixtures.paste((10, 10, 10, 255), (40, 24, 64, 44))
    assert_one_item_each(video, overlay_frames(video, fixtures, lambda _: (0, 0)))


@pytest.mark.parametrize("surface", ["plain", "cloth", "tiles"])
def test_an_empty_belt_gives_no_item(surface):
    video = BeltVideo(surface, CAMERA).run(0, 1).run(SPEED, 2).run(0, 1).run(SPEED, 1)
    assert detect_crossings(generate_frames(video)) == []


@pytest.mark.parametrize("draw_sprite", [draw_arm, draw_shadow])
def test_an_arm_or_a_shadow_that_sweeps_along_the_belt_gives_no_item(draw_sprite):
    video = create_belt(colours=("red",), gap_pixels=0).run_until_empty(SPEED).run(SPEED, 2.5)
    sprite = draw_sprite(180, np.random.default_rng(0))

    def get_corner(seconds):
        return np.interp(seconds, [2.2, 4], [-20, 260]), np.interp(seconds, [2, 2.5], [200, -60])

    assert_one_item_each(video, overlay_frames(video, sprite, get_corner), ("red",))


def test_dropped_frames_and_a_reconnection_repeat_no_item():
    video = create_belt().run_to_line(SPEED, 0).run(SPEED, 0.1).run(0, 3).run_until_empty(SPEED)
    frames = (
        ArrayFrame(pixels, seconds, connection_id=int(seconds > 2))
        for index, (seconds, pixels) in enumerate(video.frames())
        if index % 3 and not 1.6 < seconds < 3.5
    )
    assert list_colours(detect_crossings(frames)) == COLOUR_ORDER


def test_the_line_is_in_the_middle_of_the_area():
    video = create_belt(colours=("red",)).run_until_empty(SPEED)
    [crossing] = detect_crossings(generate_frames(video), BeltWatcher(TableView((0.5, 0, 1, 1), 90)))
    assert crossing.seconds == pytest.approx(video.list_crossing_seconds()[0] + 80 / SPEED + 0.05, abs=0.07)


def measure_passing_evidence(video):
    watcher = TableWatcher()
    list(detect_events(generate_frames(video), watcher))
    return watcher.passing_detector.evidence


@pytest.mark.parametrize(("surface", "degrees"), [("plain", 180), ("speckled", 90)])
def test_a_table_watcher_notices_passing_objects(surface, degrees):
    video = create_belt(surface, direction_degrees=degrees).run(0, 0.3).run_until_empty(SPEED)
    assert measure_passing_evidence(video) >= MIN_PASS_COUNT


def test_hands_shadows_and_sorting_are_not_passing_objects():
    video = TableVideo("wood", replace(CAMERA, fps=8), Habits(passing_hand=1, shadow=1), seed=1)
    video.sort([draw_object("red"), draw_object("blue")]).pass_hand().pass_hand()
    assert measure_passing_evidence(video) == 0


def test_people_who_walk_along_the_table_are_not_passing_objects():
    video = BeltVideo("plain", CAMERA)
    for _ in range(3):
        video.add(draw_object("blue", (110, 160)), 100, lateral_pixels=70)
    assert measure_passing_evidence(video.run_until_empty(SPEED)) == 0
