"""The conditions that the screen and the metrics report."""

from enum import StrEnum


class WarningKind(StrEnum):
    """The values are keys in `/api/quality`, and labels of `edgeclf_warning`."""

    DARK = "dark"
    BLURRED = "blurred"
    COVERED = "covered"
    FROZEN = "frozen"
    PASSING = "passing"
    IMAGES = "pictures"
    UNSAVED = "unsaved"
    DATABASE = "database"
    MODEL = "model"
    MQTT = "mqtt"
    WEBHOOK = "webhook"
    TASK = "task"
    BACKUP = "backup"
    DRIFT = "drift"
