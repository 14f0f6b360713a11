"""The kiosk's memory around a daily backup, and the time of a restore."""

import statistics
import time

import psutil

from bench.kiosk_data import insert_items
from edgeclf_runtime.kiosk.storage import image_files
from edgeclf_runtime.kiosk.storage.backup import stream_backup
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.loading import read_model
from tests.support.kiosk import Daemon, open_store, render_swatch, wait_until
from tests.support.models import write_colour_model

RELEASE_INTERVAL_SECONDS = 11  # The daemon releases free memory every 10 s.


def insert_items_with_images(path, item_count, jpeg):
    insert_items(path, "m", item_count)
    with open_store(path) as store, store.open_transaction() as db:
        db.execute(
            "UPDATE items SET id = lower(hex(randomblob(16))), time = day || 'T10:00:00.000+00:00', "
            "picture_bytes = ?",
            (len(jpeg),),
        )
        for (item_id,) in db.execute("SELECT id FROM items").fetchall():
            image_files.write_image(store.directory, item_id, jpeg, sync=False)


def get_cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def test_daily_backup_of_five_thousand_items(benchmark, tmp_path):
    insert_items_with_images(tmp_path / "data", 5000, render_swatch("red", (500, 500)))
    with open_store(tmp_path / "data") as store, store.open_transaction() as db:
        # Otherwise the daemon would spend the whole test embedding the images.
        query = "INSERT INTO embeddings (item, encoder, vector) SELECT seq, ?, zeroblob(1024) FROM items"
        db.execute(query, (read_model("garments").info.encoder_id,))
    with Daemon(tmp_path, "garments") as daemon:
        process = psutil.Process(daemon.process.pid)

        def measure_idle_megabytes():
            time.sleep(RELEASE_INTERVAL_SECONDS)
            return process.memory_info().rss / 1e6

        def measure_peak_megabytes():
            daemon.post("/api/daily-backup", directory=str(tmp_path))
            samples = []
            while daemon.get("/api/daily-backup")["is_running"]:
                samples.append(process.memory_info().rss / 1e6)
                time.sleep(0.1)
            return max(samples)

        def measure_sorting_seconds():
            start_time = time.monotonic()
            daemon.submit_images("red")
            return time.monotonic() - start_time

        daemon.submit_images("red")
        figures = {"before_mb": measure_idle_megabytes()}
        figures["peak_mb"] = benchmark.pedantic(measure_peak_megabytes, rounds=1)
        figures["after_mb"] = measure_idle_megabytes()
        assert daemon.get("/api/daily-backup")["last_success"]
        idle_seconds, busy_seconds = [], []
        for _ in range(5):
            idle_seconds.append(measure_sorting_seconds())
            daemon.post("/api/daily-backup/run")
            wait_until(lambda: list(tmp_path.glob("edgeclf-backups-*/*.partial")))
            busy_seconds.append(measure_sorting_seconds())
            wait_until(lambda: not daemon.get("/api/daily-backup")["is_running"], 120, 0.2)
    figures["sorting_seconds"] = statistics.median(idle_seconds)
    figures["sorting_seconds_during_backup"] = statistics.median(busy_seconds)
    benchmark.extra_info.update(figures)
    print("\n", figures)
    assert max(figures["before_mb"], figures["after_mb"]) <= 150


def test_restore_time_is_linear(benchmark, tmp_path):
    model = write_colour_model(tmp_path / "model.onnx")

    def measure_cpu_seconds(item_count):
        source = tmp_path / f"source-{item_count}"
        insert_items_with_images(source, item_count, render_swatch("red"))
        backup = b"".join(stream_backup(DataDirectory(source), {}, None))
        with Daemon(tmp_path / f"target-{item_count}", model) as daemon:
            wait_until(lambda: daemon.http.get("/healthz").status_code == 200)
            process = psutil.Process(daemon.process.pid)
            start_seconds = get_cpu_seconds(process)
            assert daemon.http.post("/api/restore", content=backup, timeout=900).json()["items"] == item_count
            return get_cpu_seconds(process) - start_seconds

    seconds = benchmark.pedantic(lambda: [measure_cpu_seconds(count) for count in (10_000, 30_000)], rounds=1)
    benchmark.extra_info["cpu_seconds"] = seconds
    print("\nCPU seconds for 10,000 and 30,000 items:", seconds)
    assert seconds[1] <= 4 * seconds[0]
