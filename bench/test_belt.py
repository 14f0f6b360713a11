"""The belt against its targets, on the table set's garments. BELT_SET=tuning selects the tuning set."""

import os
import time

import numpy as np

from bench.belt_set import generate_scenes
from bench.table_set import generate_table_set, load_item
from edgeclf import Classifier
from edgeclf_runtime.kiosk.detection.events import ItemDetected
from edgeclf_runtime.kiosk.detection.framing import compute_crop_area
from edgeclf_runtime.kiosk.detection.view import TableView
from edgeclf_runtime.kiosk.pipeline.scanner import ItemScanner
from edgeclf_runtime.kiosk.pipeline.views import classify_detected_item
from edgeclf_runtime.kiosk.sources.frames import ArrayFrame

SET_NAME = os.environ.get("BELT_SET", "scoring")


def play_scene(classifier, video):
    """Each item's time and label, and the CPU seconds for each frame.

    The clock is simulated from CPU time, so that other processes do not affect it. As with a camera,
    a frame is dropped if the next one arrives while the loop is busy.
    """
    scanner = ItemScanner("belt", TableView())
    items, frame_cpu_seconds = [], []
    idle_seconds = 0.0
    for seconds, pixels in video.frames():
        if seconds + 1 / video.camera.fps <= idle_seconds:
            continue
        start_seconds = max(seconds, idle_seconds)
        start_time = time.thread_time()
        found_items = scanner.process_frame(ArrayFrame(pixels, seconds))
        frame_cpu_seconds.append(time.thread_time() - start_time)
        for found in found_items:
            label = found.classify(classifier).prediction.label
            items.append((start_seconds + time.thread_time() - start_time, label))
        scanner.classify_approaching_items(classifier)
        idle_seconds = start_seconds + time.thread_time() - start_time
    return items, frame_cpu_seconds


def score_still_images(classifier, data_directory, directory):
    """The accuracy on the same garments at the same angles, at rest on the table set's tables."""
    samples = generate_table_set(data_directory, directory / SET_NAME, SET_NAME)
    correct_count = 0
    for sample in samples:
        if sample.item_count == 1:
            pixels, mask = load_item(directory / SET_NAME, sample)
            frame, area = ArrayFrame(pixels, 0), compute_crop_area(mask)
            event = ItemDetected(0, (TableView().extract_image(frame, area),), area, mask)
            classified = classify_detected_item(classifier, TableView(), frame, event)
            correct_count += classified.prediction.label == sample.label
    return correct_count / len(samples)


def score_belt(classifier, data_directory):
    item_counts, delays, frame_cpu_seconds = [], [], []
    belt_correct_count = photo_correct_count = 0
    for scene in generate_scenes(data_directory, SET_NAME):
        items, cpu_seconds = play_scene(classifier, scene.video)
        frame_cpu_seconds += cpu_seconds
        crossings = np.array(scene.video.list_crossing_seconds())
        for index, photo in enumerate(scene.photos):
            # Every item counts against the garment that crossed nearest to it in time.
            own_items = [item for item in items if np.abs(crossings - item[0]).argmin() == index]
            item_counts.append(len(own_items))
            photo_correct_count += classifier.predict(photo).label == photo.parent.name
            if len(own_items) == 1:
                [(seconds, label)] = own_items
                delays.append(seconds - crossings[index])
                belt_correct_count += label == photo.parent.name
    return {
        "garments": len(item_counts),
        "exactly_one": item_counts.count(1) / len(item_counts),
        "missed": item_counts.count(0),
        "belt_accuracy": belt_correct_count / len(item_counts),
        "photo_accuracy": photo_correct_count / len(item_counts),
        "median_delay_ms": 1000 * float(np.median(delays)),
        "p99_delay_ms": 1000 * float(np.quantile(delays, 0.99)),
        "within_150_ms": float(np.mean(np.array(delays) <= 0.15)),
        "tracking_ms": 1000 * float(np.mean(frame_cpu_seconds)),
    }


def test_garments_on_a_belt(benchmark, record_metrics, shared, output_directory):
    classifier = Classifier.load("garments", "onnxruntime", threads=1)
    metrics = benchmark.pedantic(score_belt, (classifier, shared), rounds=1)
    metrics["still_accuracy"] = score_still_images(classifier, shared, output_directory / "table-set")
    record_metrics(**metrics)
    assert metrics["exactly_one"] >= 0.98
    assert metrics["belt_accuracy"] >= metrics["still_accuracy"] - 0.02
    assert metrics["p99_delay_ms"] <= 150
