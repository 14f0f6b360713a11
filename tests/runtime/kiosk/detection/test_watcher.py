"""The table watcher, on generated scenes."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from edgeclf.demo.camera import Camera
from edgeclf.demo.table_video import Habits, TableVideo
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.detection.events import CameraHealth, ItemDetected, ItemRemoved, TableState
from edgeclf_runtime.kiosk.detection.view import TableView
from edgeclf_runtime.kiosk.detection.watcher import TableWatcher
from edgeclf_runtime.kiosk.sources.factory import open_source
from edgeclf_runtime.kiosk.sources.frames import ArrayFrame, JpegFrame
from tests.support.cameras import RED, encode_solid_jpeg, has_colour
from tests.support.table import detect_events, filter_items, generate_frames, score_items

CAMERA = Camera(size=(320, 180), fps=10, noise=2)
STEADY_CAMERA = replace(CAMERA, swing=0, daylight=0, auto_exposure=0)
SURFACES = ["plain", "wood", "cloth"]
SHIRT = [(30, 0), (70, 0), (100, 25), (88, 42), (76, 34), (76, 110), (24, 110), (24, 34), (12, 42), (0, 25)]
SOCK = [(30, 0), (55, 0), (55, 75), (85, 95), (70, 110), (30, 88)]


def draw_garment(seed, colour=None, outline=SHIRT, folds=12):
    random = np.random.default_rng(seed)
    shading = Image.fromarray(random.normal(0, folds, (9, 9)).astype(np.float32)).resize((101, 111))
    colour = random.uniform(20, 220, 3) if colour is None else colour
    cloth = Image.fromarray((np.asarray(shading)[..., None] + colour).clip(0, 255).astype(np.uint8))
    shape = Image.new("L", cloth.size)
    ImageDraw.Draw(shape).polygon(outline, 255)
    cloth.putalpha(shape)
    return cloth


def create_scene(surface="wood", camera=CAMERA, seed=0, **habits):
    return TableVideo(surface, camera, Habits(**habits), seed).wait(0.5)


def summarize_events(frames, watcher=None):
    """The events as text: + for an item and - for one that is gone."""
    frames = generate_frames(frames) if isinstance(frames, TableVideo) else frames
    return "".join(
        "+" if isinstance(event, ItemDetected) else "-" for event in detect_events(frames, watcher)
    )


def generate_altered_frames(video, start, end, change):
    for seconds, pixels in video.frames():
        yield ArrayFrame(change(pixels) if start <= seconds < end else pixels, seconds)


def assert_one_item_per_garment(video):
    result = score_items(
        video.placements, [item.seconds for item in filter_items(detect_events(generate_frames(video)))]
    )
    assert (result.correct_count, result.false_item_seconds) == (len(video.placements), []), result


@pytest.mark.parametrize("hands", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("surface", [*SURFACES, "speckled", "tiles"])
def test_each_garment_gives_one_item_in_time(surface, hands):
    video = create_scene(surface, seed=len(surface), hands=hands, nudge=0.5, swap=0.5)
    assert_one_item_per_garment(video.sort(map(draw_garment, range(5))))


def test_a_plain_corner_of_a_garment_is_not_learnt_as_the_patterned_table():
    video = create_scene("cloth", STEADY_CAMERA, seed=22, size=(0.8, 0.85), tilt_degrees=0, hands=False)
    table_colour = np.asarray(video.table.convert("RGB")).mean(axis=(0, 1)).astype(int)
    blanket = Image.new("RGBA", (140, 130), tuple(table_colour.tolist()))
    blanket.alpha_composite(draw_garment(1, (20, 30, 90)), (20, 10))
    assert summarize_events(video.lay(blanket).wait(1).remove().wait(1).pass_hand().wait(1)) == "+-"


@pytest.mark.parametrize("fps", [5, 12, 60])
def test_the_frame_rate_does_not_matter(fps):
    assert_one_item_per_garment(
        create_scene(camera=replace(CAMERA, fps=fps)).sort(map(draw_garment, range(2)))
    )


@pytest.mark.parametrize("surface", SURFACES)
def test_hands_shadows_light_and_bumps_on_an_empty_table_give_nothing(surface):
    video = create_scene(surface, replace(CAMERA, flicker=0.06, swing=0.25))
    for pause in (0, 0.4, 5):
        video.pass_hand(pause).wait(0.5).cast_shadow(pause).bump().wait(1)
    assert summarize_events(video) == ""


@pytest.mark.slow
def test_a_garment_left_for_ten_minutes_of_changing_daylight_gives_one_item():
    video = create_scene(camera=replace(CAMERA, size=(160, 90), fps=1), hands=False)
    assert summarize_events(video.lay(draw_garment(1)).wait(600).nudge().wait(3).remove().wait(3)) == "+-"


@pytest.mark.parametrize("surface", SURFACES)
def test_a_garment_is_still_the_same_after_a_resting_hand_a_shadow_and_a_bump(surface):
    video = (
        create_scene(surface).lay(draw_garment(2)).wait(1).pass_hand(3).wait(1).cast_shadow().bump().wait(1)
    )
    assert summarize_events(video.nudge().wait(1).remove().wait(1).lay(draw_garment(3)).wait(1)) == "+-+"


def test_the_same_garment_laid_down_again_is_a_new_item():
    video = (
        create_scene(hands=False).lay(draw_garment(1)).wait(1).remove().wait(0.5).lay(draw_garment(1)).wait(1)
    )
    assert summarize_events(video) == "+-+"


@pytest.mark.parametrize("surface", SURFACES)
def test_a_sock_is_an_item(surface):
    video = (
        create_scene(surface, size=(0.25, 0.25))
        .lay(draw_garment(4, (40, 45, 70), SOCK))
        .wait(1)
        .nudge()
        .wait(1)
    )
    assert summarize_events(video.remove().wait(1)) == "+-"


@pytest.mark.parametrize("offset", [-20, 20])
@pytest.mark.parametrize("surface", SURFACES)
def test_a_garment_close_to_the_tables_colour_is_an_item(surface, offset):
    video = create_scene(surface)
    colour = np.mean(video.table, axis=(0, 1)) + offset
    assert (
        summarize_events(video.lay(draw_garment(5, colour, folds=3)).wait(1).nudge().wait(1).remove().wait(1))
        == "+-"
    )


@pytest.mark.parametrize("size", [0.95, 1.3])
def test_a_black_coat_that_fills_the_view_and_changes_the_exposure_is_one_item(size):
    video = create_scene(camera=replace(CAMERA, auto_exposure=0.8), size=(size, size))
    video.lay(draw_garment(6, (35, 35, 40), folds=9)).wait(3).remove().wait(2)
    video.habits = Habits()
    assert summarize_events(video.lay(draw_garment(7)).wait(1)) == "+-+"


def test_images_that_fill_the_whole_view_are_items_and_the_table_is_remembered():
    video = create_scene(hands=False, size=(3, 3), tilt_degrees=0)
    for seed in (1, 2):
        patches = np.random.default_rng(seed).integers(0, 256, (30, 30, 3), np.uint8)
        video.lay(Image.fromarray(patches).resize((600, 600), Image.Resampling.NEAREST)).wait(1)
    video.nudge().wait(1).remove().wait(1).habits = Habits()
    assert summarize_events(video.lay(draw_garment(7)).wait(1)) == "++-+"


def test_a_garment_beside_another_is_cropped_alone():
    video = create_scene("plain", STEADY_CAMERA).wait(3)

    def draw_frames():
        for seconds, pixels in video.frames():
            if seconds > 0.5:
                pixels[40:120, 30:90] = 20, 40, 200
            if 1.5 < seconds < 2.5:
                pixels[60:150, 200:260] = RED
            yield ArrayFrame(pixels, seconds)

    _, second, removal = detect_events(draw_frames())
    assert np.abs(np.subtract(second.crops[-1].shape[:2], (90, 60))).max() <= 4
    assert isinstance(removal, ItemRemoved)


@pytest.mark.parametrize("surface", SURFACES)
def test_it_recovers_from_a_start_with_a_garment_on_the_table(surface):
    video = create_scene(surface).lay(draw_garment(8)).wait(1)
    start = video.seconds - 0.9
    video.remove().wait(1).lay(draw_garment(9)).wait(1).remove().wait(1)
    assert summarize_events(frame for frame in generate_frames(video) if frame.seconds > start) == "+-"


def test_mark_empty_makes_the_garment_background():
    video, watcher = create_scene().lay(draw_garment(1)).wait(3), TableWatcher()
    frames = list(generate_frames(video))
    assert summarize_events(frames[:-15], watcher) == "+"
    assert watcher.state == TableState.OCCUPIED
    watcher.mark_empty()
    assert summarize_events(frames[-15:], watcher) == ""
    assert watcher.state == TableState.EMPTY


@pytest.mark.parametrize(
    ("meanwhile", "expected"), [("nudge", ["+"]), ("remove", ["+-"]), ("swap", ["++", "+-+"])]
)
def test_what_happened_while_the_camera_was_away_is_noticed(meanwhile, expected):
    video = create_scene().lay(draw_garment(1)).wait(1)
    disconnect_seconds = video.seconds
    (video.lay(draw_garment(2)) if meanwhile == "swap" else getattr(video, meanwhile)()).wait(4)
    reconnect_seconds = video.seconds - 1
    frames = (
        ArrayFrame(pixels, seconds, int(seconds > reconnect_seconds))
        for seconds, pixels in video.frames()
        if not disconnect_seconds < seconds <= reconnect_seconds
    )
    assert summarize_events(frames) in expected


def blur_pixels(pixels):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(5)))


@pytest.mark.parametrize(
    ("fault", "change"),
    [
        ("dark", lambda pixels: pixels // 16),
        ("covered", lambda pixels: np.full_like(pixels, (70, 75, 80))),
        ("covered", lambda pixels: np.full_like(pixels, (235, 225, 205))),
        ("blurred", blur_pixels),
    ],
)
def test_a_camera_fault_is_reported_and_gives_no_second_item(fault, change):
    video, watcher = create_scene().lay(draw_garment(1)).wait(10), TableWatcher()
    frames = list(generate_altered_frames(video, 3, 9, change))
    assert summarize_events(frames[:45], watcher) == "+"
    assert watcher.health == CameraHealth()
    assert summarize_events(frames[45:85], watcher) == ""
    assert watcher.health == CameraHealth(**{fault: True})
    assert summarize_events(frames[85:], watcher) == ""
    assert watcher.health == CameraHealth()


@pytest.mark.parametrize("surface", [*SURFACES, "tiles"])
def test_a_camera_that_starts_black_gives_no_item_for_the_table(surface):
    video = create_scene(surface).wait(2).lay(draw_garment(1)).wait(1)
    assert summarize_events(generate_altered_frames(video, 0, 1, np.zeros_like)) == "+"


def test_the_area_is_watched_and_the_crop_rotated():
    def draw_frames():
        for seconds, pixels in (
            create_scene("plain", replace(STEADY_CAMERA, size=(1280, 720))).wait(1).frames()
        ):
            pixels[:, :300] = 255 * (round(seconds * 10) % 2)  # Outside the area.
            if seconds > 0.5:
                pixels[60:360, 600:900], pixels[360:660, 600:900] = RED, (20, 40, 200)
            yield ArrayFrame(pixels, seconds)

    (item,) = detect_events(draw_frames(), TableWatcher(TableView((0.25, 0, 1, 1), rotation=90)))
    assert len(item.crops) == 3
    assert np.abs(np.subtract(item.crops[-1].shape[:2], (300, 600))).max() <= 14
    assert has_colour(item.crops[-1][20:-20, 330:-20], RED)
    (item,) = detect_events(draw_frames(), TableWatcher(TableView((0.25, 0, 1, 1), crop=False)))
    assert item.crops[-1].shape == (720, 960, 3)


def test_changing_the_area_removes_the_item():
    watcher, frames = TableWatcher(), list(generate_frames(create_scene().lay(draw_garment(1)).wait(2)))
    assert summarize_events(frames[:-10], watcher) == "+"
    watcher.view = TableView((0.1, 0.1, 0.9, 0.9))
    assert summarize_events(frames[-10:], watcher) == "-"


@pytest.mark.parametrize(
    "settings", [{"rotation": 45}, {"area": (0.5, 0, 0.4, 1)}, {"area": (0, 0, 1, float("nan"))}]
)
def test_an_impossible_view_is_refused(settings):
    with pytest.raises(InputError):
        TableView(**settings)


@pytest.mark.parametrize("size", [(1, 1), (9, 400), (400, 9)])
def test_frames_of_any_shape_and_content_are_survived(size):
    random = np.random.default_rng(0)
    images = [random.integers(0, max_level, (*size, 3), np.uint8) for max_level in (1, 256, 256, 40, 1, 256)]
    frames = [ArrayFrame(images[index // 8], index / 10) for index in range(48)]
    assert all(crop.size for item in filter_items(detect_events(frames)) for crop in item.crops)


def test_an_idle_camera_has_few_frames_decoded():
    decoded = []

    class CountingFrame(JpegFrame):
        def _decode_pixels(self, scale):
            decoded.append(scale)
            return super()._decode_pixels(scale)

    jpeg = encode_solid_jpeg(RED, (1280, 720))
    assert summarize_events(CountingFrame(jpeg, index / 30) for index in range(300)) == ""
    assert set(decoded) == {8}
    assert len(decoded) <= 80


def test_an_image_from_a_directory_is_an_item_at_once_and_follows_the_view():
    pixels = np.zeros((30, 40, 3), np.uint8)
    (item,) = TableWatcher(TableView((0, 0, 0.5, 1), 90)).process_frame(ArrayFrame(pixels, 1.5, key="a"))
    assert (item.seconds, item.crops[0].shape) == (1.5, (20, 30, 3))


@pytest.mark.parametrize(("clip", "expected_seconds"), [("bottle", [14, 25, 29.5, 37]), ("car", [])])
def test_real_clips_give_one_item_per_object(shared, clip, expected_seconds):
    source, watcher = open_source(str(shared / "videos" / f"{clip}-detection.mp4")), TableWatcher()
    seconds = [item.seconds for item in filter_items(detect_events(iter(source.read, None), watcher))]
    assert seconds == pytest.approx(expected_seconds, abs=1)
    assert watcher.health == CameraHealth()
