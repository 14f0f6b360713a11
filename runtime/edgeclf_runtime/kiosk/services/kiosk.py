"""The services of one running kiosk."""

from dataclasses import dataclass

from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel
from edgeclf_runtime.kiosk.pipeline.table import Table
from edgeclf_runtime.kiosk.services.cameras import CameraService
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.services.classes import ClassService
from edgeclf_runtime.kiosk.services.daily_backup import BackupService
from edgeclf_runtime.kiosk.services.guide import GuideService
from edgeclf_runtime.kiosk.services.labels import LabelService
from edgeclf_runtime.kiosk.services.learning import LearningService
from edgeclf_runtime.kiosk.services.model_choice import ModelChoiceService
from edgeclf_runtime.kiosk.services.models import ModelService
from edgeclf_runtime.kiosk.services.settings import SettingsService
from edgeclf_runtime.kiosk.services.status import StatusService
from edgeclf_runtime.kiosk.services.undo import UndoService
from edgeclf_runtime.kiosk.settings.schema import SavedSettings
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.kiosk_name import save_kiosk_name
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.supervisor import Supervisor


@dataclass(frozen=True)
class Kiosk:
    """Holds references only. Each service owns its state."""

    name: str
    store: Store
    table: Table
    supervisor: Supervisor
    changes: ChangeNotifier
    status: StatusService
    settings: SettingsService
    classes: ClassService
    labels: LabelService
    undo: UndoService
    models: ModelService
    learning: LearningService
    cameras: CameraService
    model_choice: ModelChoiceService
    guide: GuideService
    backups: BackupService

    @property
    def directory(self) -> DataDirectory:
        return self.store.directory


def create_kiosk(
    name: str,
    store: Store,
    cameras: CameraService,
    model: ActiveModel,
    saved_settings: SavedSettings,
    supervisor: Supervisor,
) -> Kiosk:
    save_kiosk_name(store.directory, name)
    table = cameras.table
    changes = ChangeNotifier()
    settings = SettingsService(saved_settings, store, model, changes)
    models = ModelService(store.directory, model, changes)
    learning = LearningService(store, models, supervisor.stop_event)
    classes = ClassService(store, model, settings, changes)
    labels = LabelService(store, table.screen, settings, changes)
    return Kiosk(
        name=name,
        store=store,
        table=table,
        supervisor=supervisor,
        changes=changes,
        status=StatusService(table, store, model, supervisor, changes),
        settings=settings,
        classes=classes,
        labels=labels,
        undo=UndoService(store, model, settings, labels, classes),
        models=models,
        learning=learning,
        cameras=cameras,
        backups=BackupService(store, settings, models, supervisor.stop_event),
        model_choice=ModelChoiceService(store, models, learning, supervisor.stop_event),
        guide=GuideService(store, saved_settings, has_source_option=cameras.is_fixed),
    )
