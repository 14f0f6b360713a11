"""How fast data sets are read and split, and in how much memory."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench.commands import measure_process
from edgeclf.data.dataset import DataSpec
from edgeclf.data.loading import load_images
from edgeclf.data.readers.built_in import DEBIAN_DIRECTORY
from edgeclf.data.reading import read_dataset
from edgeclf.data.splitting.splits import assign_splits
from edgeclf.data.splitting.thumbnails import THUMBNAIL_PREPROCESSING
from edgeclf.data.splitting.transformed_copies import find_transformed_copies
from edgeclf_runtime.images.discovery import find_images
from edgeclf_runtime.images.preprocessing import Preprocessing

CLOTHING = Path(__file__).parents[2] / "shared/data/clothing"
needs_fashion = pytest.mark.skipif(
    not DEBIAN_DIRECTORY.is_dir(), reason="dataset-fashion-mnist is not installed"
)

# In a process of its own, so that the peak is its own: load, split, then read an epoch's random batches.
LOAD_PHOTOS = """
import json, re, sys, time
import numpy as np
from edgeclf.data.dataset import DataSpec
from edgeclf.data.loading import load_images
from edgeclf.data.reading import read_dataset
from edgeclf.data.splitting.splits import assign_splits
from edgeclf_runtime.images.preprocessing import Preprocessing

loaded = assign_splits(load_images(read_dataset(DataSpec(sys.argv[1])), Preprocessing(224, 224, 3)), 0)
seconds, count = time.process_time(), len(loaded.pixels)
for rows in np.array_split(np.random.default_rng(0).permutation(count), count // 64):
    loaded.pixels[rows]
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(json.dumps({"images": count, "cpu_seconds": seconds, "peak_mb": peak}))
"""


def load_grey_images(source):
    return load_images(read_dataset(DataSpec(source)), Preprocessing(28, 28, 1))


def measure_cpu_seconds(benchmark, function):
    """The result, and the least processor time that it took, which other programs disturb least."""
    seconds = []

    def run_once():
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
        return result

    result = benchmark.pedantic(run_once, rounds=3)
    benchmark.extra_info["cpu_seconds"] = min(seconds)
    return result, min(seconds)


@needs_fashion
@pytest.mark.quick
def test_fashion_mnist_is_read_and_split_within_a_second(benchmark):
    loaded, seconds = measure_cpu_seconds(
        benchmark, lambda: assign_splits(load_grey_images("fashion-mnist"), 0)
    )
    assert len(loaded.pixels) == 70_000 and seconds < 1


@needs_fashion
def test_a_pixel_csv_of_60000_rows_loads_within_3_seconds(benchmark, tmp_path):
    pixels = load_grey_images("fashion-mnist").pixels[:60_000]
    digits = [str(value) for value in range(256)]
    with (tmp_path / "train.csv").open("w") as file:
        print("label", *(f"pixel{n}" for n in range(1, 785)), sep=",", file=file)
        for row, image in enumerate(pixels):
            print(row % 10, ",".join([digits[value] for value in image.tobytes()]), sep=",", file=file)
    loaded, seconds = measure_cpu_seconds(benchmark, lambda: load_grey_images(tmp_path / "train.csv"))
    assert (loaded.pixels == pixels).all() and seconds < 3


@pytest.fixture
def replicated_photos(tmp_path, monkeypatch):
    """The photos once in `small`, and nine times more in `large`."""
    if not CLOTHING.is_dir() or sys.platform != "linux":
        pytest.skip("this needs the real data in ../shared/data, and Linux's figure for the peak")
    monkeypatch.setenv("EDGECLF_CACHE", str(tmp_path / "cache"))
    for path in find_images(CLOTHING):
        for copy in range(10):  # A byte past the end makes each a different file, and a near-duplicate.
            target = tmp_path / ("large" if copy else "small") / path.parent.name / f"{copy}-{path.name}"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes() + bytes([copy]))
    yield
    shutil.rmtree(tmp_path)  # pytest would keep these 7 GB.


def merge_small_into_large(directory):
    for path in find_images(directory / "small"):
        path.rename(directory / "large" / path.parent.name / path.name)


@pytest.mark.usefixtures("replicated_photos")
def test_ten_times_the_photos_train_in_under_4_gb(benchmark, record_metrics, tmp_path):
    merge_small_into_large(tmp_path)
    options = ("--teacher", "none", "--epochs", 1, "--out", tmp_path / "run")
    seconds, megabytes = benchmark.pedantic(measure_process, ("train", tmp_path / "large", *options))
    record_metrics(seconds=seconds, megabytes=megabytes)
    assert megabytes < 4000


@pytest.mark.usefixtures("replicated_photos")
def test_ten_times_the_photos_take_linear_time_and_bounded_memory(benchmark, tmp_path):
    def measure_loading(directory):
        command = [sys.executable, "-c", LOAD_PHOTOS, tmp_path / directory]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    small = measure_loading("small")
    merge_small_into_large(tmp_path)
    large = benchmark.pedantic(measure_loading, args=["large"])
    benchmark.extra_info.update(small=small, large=large)
    assert large["images"] == 10 * small["images"]
    assert large["cpu_seconds"] < 15 * small["cpu_seconds"] and large["peak_mb"] < 1000


@pytest.mark.skipif(not CLOTHING.is_dir(), reason="this needs the real data in ../shared/data")
def test_the_search_for_transformed_copies_takes_near_linear_time(benchmark):
    photos = load_images(read_dataset(DataSpec(str(CLOTHING))), THUMBNAIL_PREPROCESSING).pixels
    first, second = np.random.default_rng(0).integers(len(photos), size=(2, 20_000))
    blends = photos[first] // 2 + np.roll(photos[second], 5, axis=1) // 2

    def measure_seconds(count):
        start = time.process_time()
        find_transformed_copies(blends[:count])
        return time.process_time() - start

    small_seconds = measure_seconds(2000)
    large_seconds = benchmark.pedantic(measure_seconds, args=[20_000])
    benchmark.extra_info.update(small_seconds=small_seconds, large_seconds=large_seconds)
    assert large_seconds < 20 * small_seconds
    assert large_seconds / 20_000 < 1.5e-3


@pytest.mark.quick
def test_inspecting_100000_small_images(benchmark, tmp_path):
    generator = np.random.default_rng(0)
    for index in range(100_000):
        path = tmp_path / f"class{index % 10}" / f"{index}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (32, 32, 3), np.uint8)).save(path, quality=85)
    seconds, megabytes = benchmark.pedantic(measure_process, ("inspect", tmp_path))
    shutil.rmtree(tmp_path)
    benchmark.extra_info.update(seconds=seconds, megabytes=megabytes)
    assert megabytes < 300 and seconds < 12
