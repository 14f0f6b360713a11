"""The settings of a running kiosk."""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.settings.bins import check_bin_attributes, check_bins
from edgeclf_runtime.kiosk.settings.layout import BinLayout, Layout
from edgeclf_runtime.kiosk.settings.routing import BinRouter
from edgeclf_runtime.kiosk.settings.schema import ASSIGNMENTS_KEY, SavedSettings
from edgeclf_runtime.kiosk.storage.store import Store


class StaleRevisionError(InputError):
    """The settings, the classes or the model changed after the client read them."""


def compute_revision(layout: Layout) -> str:
    """A hash of the content, so that it stays valid across a restart."""
    content = repr((layout.settings, layout.registry, layout.model_labels))
    return hashlib.sha256(content.encode()).hexdigest()[:16]


class SettingsService:
    def __init__(
        self, saved: SavedSettings, store: Store, model: ActiveModel, changes: ChangeNotifier
    ) -> None:
        self.saved = saved
        self.current = saved.parse_settings()
        self._store = store
        self._model = model
        self._changes = changes
        self._lock = threading.RLock()
        self._layout: Layout | None = None

    def get_layout(self) -> Layout:
        """New colours and keys are stored before they are returned, so none that was displayed changes."""
        layout = self._layout
        if layout is not None and self._is_current(layout):
            return layout
        with self._lock:
            layout = Layout(self.current, self._store.registry, self._model.loaded.labels)
            if layout.assignments != self.current.assignments:
                self.saved = self.saved.with_page_changes(
                    {ASSIGNMENTS_KEY: layout.assignments.model_dump(mode="json")}
                )
                self.current = self.saved.parse_settings()
                with suppress(EdgeclfError):  # A full disk must not stop the screen.
                    self.saved.write(self._store.directory)
                layout = Layout(self.current, layout.registry, layout.model_labels)
            self._layout = layout
            return layout

    def _is_current(self, layout: Layout) -> bool:
        return (
            layout.settings is self.current
            and layout.registry is self._store.registry
            and layout.model_labels == self._model.loaded.labels
        )

    def get_bin_by_class(self) -> dict[str, BinLayout | None]:
        return {name: entry.bin for name, entry in self.get_layout().classes.items()}

    def create_router(self) -> BinRouter:
        return BinRouter(self.current.bins, self._store.registry, self._model.loaded.labels)

    def get_model_attributes(self) -> Mapping[str, Sequence[str]]:
        classifier = self._model.loaded.classifier
        return classifier.info.attributes if classifier else {}

    def list_attribute_values(self) -> dict[str, list[str]]:
        """The values of the model's attributes, and those that the bins require."""
        values_by_name = {name: list(values) for name, values in self.get_model_attributes().items()}
        for bin_ in self.current.bins:
            for name, value in bin_.attributes:
                if value not in values_by_name.setdefault(name, []):
                    values_by_name[name].append(value)
        return values_by_name

    def apply_changes(self, values: Mapping[str, Any]) -> None:
        self.apply_edit(lambda _: values)

    def apply_edit(self, edit: Callable[[Layout], Mapping[str, Any]], revision: str | None = None) -> None:
        """Apply the changes that `edit` returns, unless `revision` is given and is not the current one."""
        with self._lock:
            layout = self.get_layout()
            if revision not in (None, compute_revision(layout)):
                raise StaleRevisionError("the setup was changed elsewhere at the same time: save again")
            values = edit(layout)
            saved = self.saved.with_page_changes(values)
            settings = saved.parse_settings()
            if "bins" in values:
                check_bins(settings.bins, self._store.registry, self._model.loaded.labels)
                check_bin_attributes(settings.bins, self.get_model_attributes())
            saved.write(self._store.directory)
            self.saved = saved
            self.current = settings
            self._store.image_cap_bytes = settings.image_cap_bytes
        # Outside the lock, because a holder of the store's lock may call `get_layout`.
        self.register_binned_classes()
        self._changes.notify()

    def register_binned_classes(self) -> None:
        """Add the bins' classes to the registry, so that the bins stay valid if a later model lacks one."""
        names = [name for bin_ in self.current.bins for name in bin_.classes]
        self._store.change_classes(lambda registry: registry.include_classes(names))
        self.get_layout()
