"""Whether the setup guide replaces the sorting screen, and the step that it has reached."""

import logging
from enum import StrEnum

from pydantic import TypeAdapter

from edgeclf_runtime.files import write_json
from edgeclf_runtime.kiosk.settings.schema import SavedSettings
from edgeclf_runtime.kiosk.storage import queries
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class GuideStep(StrEnum):
    CAMERA = "camera"
    TABLE = "table"
    CLASSES = "classes"
    BINS = "bins"
    TRIAL = "trial"
    PROTECTION = "protection"


class _GuideFile(VersionedDocument):
    step: GuideStep | None


_FILE_SCHEMA = TypeAdapter(_GuideFile)


class GuideService:
    def __init__(self, store: Store, settings: SavedSettings, *, has_source_option: bool) -> None:
        self._path = store.directory.guide
        self.step: GuideStep | None = None
        """None once the guide is finished or skipped, and on a kiosk that was set up in another way."""
        if has_source_option:
            return
        try:
            content = self._path.read_bytes()
            self.step = parse_versioned_json(content, _FILE_SCHEMA, FORMAT_VERSION, self._path)["step"]
        except FileNotFoundError:
            with store.open_transaction() as db:
                is_used = bool(settings.config or settings.page) or queries.has_items(db)
            self.step = None if is_used else GuideStep.CAMERA
        except ValueError as error:
            log.warning("%s is damaged (%s), so the guide counts as finished", self._path, error)

    @property
    def is_pending(self) -> bool:
        return self.step is not None

    def save_step(self, step: GuideStep | None) -> None:
        """A guide that is reopened never replaces the screen again."""
        if self.is_pending:
            self.step = step  # First, so that a full disk cannot keep the screen hidden.
            write_json(self._path, _GuideFile(format_version=FORMAT_VERSION, step=step))
