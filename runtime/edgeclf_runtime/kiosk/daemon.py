"""Starts the kiosk's components, runs the sorting loop, and stops them."""

import logging
import os
import re
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.deployment import startup
from edgeclf_runtime.kiosk.options import KioskOptions
from edgeclf_runtime.kiosk.pipeline.sorter import Sorter
from edgeclf_runtime.kiosk.publishers.group import create_publishers, run_senders
from edgeclf_runtime.kiosk.publishers.prometheus import Metrics
from edgeclf_runtime.kiosk.services.cameras import CameraService
from edgeclf_runtime.kiosk.services.kiosk import Kiosk, create_kiosk
from edgeclf_runtime.kiosk.settings.schema import SavedSettings, Settings, read_config
from edgeclf_runtime.kiosk.storage.class_registry import validate_name
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.records import Item
from edgeclf_runtime.kiosk.storage.store import StorageError, Store
from edgeclf_runtime.kiosk.supervisor import Supervisor
from edgeclf_runtime.kiosk.systemd import Watchdog
from edgeclf_runtime.kiosk.web.server import create_listener, get_page_url, run_server
from edgeclf_runtime.loading import is_general, read_model
from edgeclf_runtime.memory import release_free_memory, use_releasable_memory
from edgeclf_runtime.model.classes_file import read_classes

log = logging.getLogger(__name__)

# The loop releases the GIL at each NumPy call, and by default would wait 5 ms for it behind a download.
_SWITCH_INTERVAL_SECONDS = 0.0002


def run_kiosk(options: KioskOptions, on_item: Callable[[Item, str], None]) -> None:
    """Sort until the source ends, or until SIGTERM or SIGINT. `on_item` also gets the kiosk's name."""
    config = read_config(options.config) if options.config else {}
    config |= options.get_setting_overrides()
    Settings.parse(config)
    descriptions = read_classes(options.classes) if options.classes else {}
    class_names = [validate_name(name) for name in descriptions]
    requests_general = is_general(options.model or "")
    requested_model = read_model(options.model) if options.model and not requests_general else None
    directory = DataDirectory(options.data_dir)
    if options.source is not None:
        _check_outside_source(directory, options.source)
    directory.create()
    supervisor = Supervisor()
    with ExitStack() as stack:
        stack.enter_context(directory.lock_for_daemon())
        stack.enter_context(use_releasable_memory())
        shutil.rmtree(directory.uploads, ignore_errors=True)
        listener = stack.enter_context(create_listener(options.host, options.port))
        previous_settings = SavedSettings.read(directory)
        saved_settings = previous_settings.with_config(config)
        name = options.name or _get_default_name(saved_settings.kiosk_id)
        publishers = create_publishers(options, name)
        publisher_names = [publisher.name for publisher in publishers.durable]
        store = Store(directory, saved_settings.parse_settings().image_cap_bytes, publisher_names)
        stack.enter_context(closing(store))
        cameras = stack.enter_context(closing(CameraService(options, store)))
        if requests_general:
            requested_model = startup.build_general_model(options, store)
        model = startup.load_initial_model(options, store, saved_settings, requested_model, class_names)
        if saved_settings != previous_settings or not directory.settings.exists():
            saved_settings.write(directory)
        kiosk = create_kiosk(name, store, cameras, model, saved_settings, supervisor)
        # Only classes that are new to the kiosk, so that a restart does not undo a rollback.
        kiosk.learning.add_described_classes(
            {name: text for name, text in descriptions.items() if name not in store.registry.entries}
        )
        with suppress(StorageError):  # A full disk must not stop the start.
            store.change_classes(lambda registry: registry.include_classes(class_names))
            kiosk.settings.register_binned_classes()
        kiosk.models.refresh()
        live_senders = stack.enter_context(run_senders(publishers, name, store, supervisor))
        metrics = Metrics(kiosk, live_senders)

        def publish_item(item: Item, latency_seconds: float) -> None:
            frame = kiosk.table.latest_frame
            if frame is None or not frame.is_backlog:
                for sender in live_senders:
                    sender.submit_item(item)
            metrics.record_item(item, latency_seconds)
            if options.continuous_rate is None:  # A fixed rate leaves no idle time to wait for.
                kiosk.learning.record_item()
            on_item(item, name)

        create_sorter = partial(
            Sorter,
            kiosk.table,
            store,
            model,
            get_settings=lambda: kiosk.settings.current,
            continuous_rate=options.continuous_rate,
            on_update=kiosk.status.notify_if_changed,
            on_item=publish_item,
        )
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        stack.enter_context(_handle_stop_signals(supervisor.stop_event))
        stack.enter_context(run_server(kiosk, metrics, listener, options.read_token()))
        _start_periodic_tasks(kiosk)
        model_description = startup.describe_model(model.loaded)
        source_name = cameras.table.source.name
        log.info("Sorting from %s with %s. Records are in %s", source_name, model_description, directory.root)
        log.info("The screen is at %s", get_page_url(listener))
        _run_sorting_loop(kiosk, create_sorter)
    supervisor.raise_if_aborted()


def _run_sorting_loop(kiosk: Kiosk, create_sorter: Callable[[], Sorter]) -> None:
    watchdog = Watchdog()
    sorter = create_sorter()
    while not kiosk.table.source.has_ended and not kiosk.supervisor.stop_event.is_set():
        if kiosk.cameras.apply_choice():
            sorter = create_sorter()  # Its model of the empty table is valid for only one camera.
        sorter.run_step()
        watchdog.notify()


def _check_outside_source(directory: DataDirectory, source_text: str) -> None:
    if os.path.isdir(source_text) and directory.root.resolve().is_relative_to(Path(source_text).resolve()):  # noqa: PTH112
        raise InputError(
            f"{directory.root} is inside the watched directory, so the kiosk would sort its own images: "
            "give another --data-dir"
        )


def _get_default_name(kiosk_id: str) -> str:
    host_name = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0])
    return f"{host_name}-{kiosk_id}"


def _start_periodic_tasks(kiosk: Kiosk) -> None:
    start_task = kiosk.supervisor.start_periodic_task
    store = kiosk.store
    start_task("deployment", kiosk.models.refresh, initial_delay_seconds=0.2, interval_seconds=0.2)
    start_task("backlog", store.save_backlog, initial_delay_seconds=5, interval_seconds=5)
    start_task("erasure", store.erase_deleted_images, initial_delay_seconds=0, interval_seconds=5)
    start_task("learning", kiosk.learning.run_idle_work, initial_delay_seconds=3, interval_seconds=3)
    start_task("model choice", kiosk.model_choice.run_request, initial_delay_seconds=1, interval_seconds=0.5)
    start_task("previews", kiosk.cameras.close_idle_previews, initial_delay_seconds=1, interval_seconds=1)
    start_task("backup", kiosk.backups.run_if_due, initial_delay_seconds=2, interval_seconds=1)
    start_task("memory", release_free_memory, initial_delay_seconds=1, interval_seconds=10)
    start_task("integrity", store.check_integrity, initial_delay_seconds=10, interval_seconds=24 * 3600)


@contextmanager
def _handle_stop_signals(stop_event: threading.Event) -> Iterator[None]:
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[signal_number] = signal.signal(signal_number, lambda *_: stop_event.set())
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
