"""Generated belt scenes, and running the belt watcher over them."""

import numpy as np
from PIL import Image, ImageDraw

from edgeclf.demo.belt_video import BeltVideo
from edgeclf.demo.camera import Camera
from tests.support.kiosk import COLOURS

CAMERA = Camera(size=(320, 180), fps=10)
COLOUR_ORDER = ("red", "green", "blue")
SPEED = 240  # In pixels a second.


def draw_object(colour, size=(90, 100)):
    sprite = Image.new("RGBA", size)
    ImageDraw.Draw(sprite).ellipse((0, 0, size[0] - 1, size[1] - 1), COLOURS[colour])
    return sprite


def create_belt(
    surface="plain", colours=COLOUR_ORDER, gap_pixels=40, camera=CAMERA, front_pixels=None, **options
):
    video = BeltVideo(surface, camera, **options)
    if front_pixels is not None:
        video.next_front_pixels = front_pixels
    for colour in colours:
        video.add(draw_object(colour), gap_pixels)
    return video


def identify_colour(crop):
    height, width = crop.shape[:2]
    return COLOUR_ORDER[int(np.argmax(crop[height // 2, width // 2]))]
