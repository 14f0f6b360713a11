"""The paths in a kiosk's data directory, its permissions and its locks."""

import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from edgeclf_runtime.errors import InputError

log = logging.getLogger(__name__)

_OTHER_USERS_MODE = stat.S_IRWXG | stat.S_IRWXO
_MODEL_PATTERN = "[0-9a-f]" * 32 + ".onnx"
# Entries with generated names. The others are the `_Entry` attributes of `DataDirectory`.
_GENERATED_PATTERNS = ("kiosk.db-*", "kiosk.format-*.db", "damaged-????-??-??-*", ".????????????.partial")
_DAEMON_LOCK_TIMEOUT_SECONDS = 0.5  # Longer than `has_daemon` holds the lock.
_DEPLOYMENT_LOCK_TIMEOUT_SECONDS = 5


@contextmanager
def use_private_umask() -> Iterator[None]:
    """Keep new files private in a data directory that also holds unrelated files, and so keeps its mode."""
    previous_umask = os.umask(_OTHER_USERS_MODE)
    try:
        yield
    finally:
        os.umask(previous_umask)


def _restrict_to_owner(path: Path) -> bool:
    """Whether `path` is private afterwards. FAT and some network shares refuse or ignore `chmod`."""
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _OTHER_USERS_MODE:
            with suppress(OSError):
                path.chmod(mode & ~_OTHER_USERS_MODE)
        return not path.stat().st_mode & _OTHER_USERS_MODE
    except FileNotFoundError:  # SQLite removes its log when the last connection closes.
        return True


@dataclass(frozen=True)
class _Entry:
    """A descriptor that resolves `name` against a `DataDirectory`."""

    name: str

    def __get__(self, directory: DataDirectory, _owner: type) -> Path:
        return directory.root / self.name


@dataclass(frozen=True)
class DataDirectory:
    root: Path

    database = _Entry("kiosk.db")
    images = _Entry("pictures")
    models = _Entry("models")
    deployment = _Entry("deployment.json")
    settings = _Entry("settings.json")
    classes = _Entry("kiosk.classes.json")
    previous_setup = _Entry("kiosk.previous-setup")
    pending_erasures = _Entry("kiosk.pending-erasures.json")
    erasure_log = _Entry("kiosk.erased.txt")
    kiosk_name = _Entry("kiosk.name.txt")
    # These belong to one computer, and no backup holds them.
    camera = _Entry("kiosk.camera.json")
    guide = _Entry("kiosk.guide.json")
    model_request = _Entry("kiosk.model-request.json")
    pin = _Entry("kiosk.pin.json")
    script_token = _Entry("kiosk.token.txt")
    phones = _Entry("kiosk.phones.json")
    daily_backup = _Entry("kiosk.daily-backup.json")

    crash_journal = _Entry(".unfinished-images")
    uploads = _Entry(".uploads")
    reserve_file = _Entry(".ballast")
    """Removed when the disk fills, so that the database still has space."""
    active_model_marker = _Entry(".model-in-use")
    """Holds the `Deployment.model_id` that the daemon has loaded."""
    daemon_lock = _Entry(".daemon.lock")
    deployment_lock = _Entry(".deploy.lock")

    def get_image_path(self, item_id: str) -> Path:
        return self.images / item_id[:2] / f"{item_id}.jpg"

    def is_initialized(self) -> bool:
        if self.database.exists():
            return True
        # Other programs use the name deployment.json too.
        has_kiosk_files = self.daemon_lock.exists() or any(self.models.glob(_MODEL_PATTERN))
        return self.deployment.exists() and has_kiosk_files

    def is_empty(self) -> bool:
        return self.root.is_dir() and not any(self.root.iterdir())

    def check_initialized(self) -> None:
        if not self.is_initialized():
            cause = "is not a kiosk's data directory" if self.root.exists() else "does not exist"
            raise InputError(
                f"{self.root} {cause}: check --data-dir. "
                "`edgeclf kiosk MODEL --data-dir DIR` starts a new kiosk with a model"
            )

    def create(self) -> None:
        """Create the directory or adopt an existing one, and deny other users access to the kiosk's files."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file: give --data-dir a directory")
        is_kiosk_directory = self.is_initialized() or self.daemon_lock.exists()
        reserved_paths = (
            self.images,
            self.models,
            self.settings,
            self.deployment,
            self.classes,
        )
        if not is_kiosk_directory and any(path.exists() for path in reserved_paths):
            raise InputError(f"{self.root} holds other files than a kiosk's: give --data-dir a new directory")
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.daemon_lock.touch()
        if os.name == "posix":  # Windows has access control lists instead, which a user's profile sets.
            self._make_private()

    def _make_private(self) -> None:
        entries = list(self.root.iterdir())
        fixed_names = [value.name for value in vars(DataDirectory).values() if isinstance(value, _Entry)]
        patterns = (*fixed_names, *_GENERATED_PATTERNS)
        own_entries = [path for path in entries if any(map(path.match, patterns))]
        exposed_names = [path.name for path in own_entries if not _restrict_to_owner(path)]
        # A directory with other uses, such as a home directory or /tmp, keeps its mode.
        is_dedicated = len(own_entries) == len(entries) and not self.root.stat().st_mode & stat.S_ISVTX
        if is_dedicated:
            _restrict_to_owner(self.root)
        if exposed_names and self.root.stat().st_mode & _OTHER_USERS_MODE:
            log.warning(
                "Other users of this computer can read the kiosk's files in %s: chmod has no effect on %s, "
                "because the file system has no permissions (FAT) or another user is the owner. "
                "Mount it with umask=077, or give another --data-dir",
                self.root,
                exposed_names[0],
            )

    @contextmanager
    def _hold_lock(self, path: Path, timeout_seconds: float, error_message: str) -> Iterator[None]:
        lock = FileLock(path)
        try:
            lock.acquire(timeout=timeout_seconds)
        except Timeout:
            raise InputError(error_message) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def lock_for_daemon(self) -> Iterator[None]:
        error_message = (
            f"another kiosk is already running on {self.root}: stop it, or give another --data-dir"
        )
        with self._hold_lock(self.daemon_lock, _DAEMON_LOCK_TIMEOUT_SECONDS, error_message):
            yield

    @contextmanager
    def lock_deployment(self) -> Iterator[None]:
        error_message = f"another deploy to {self.root} is under way: wait for it"
        with self._hold_lock(self.deployment_lock, _DEPLOYMENT_LOCK_TIMEOUT_SECONDS, error_message):
            yield

    def has_daemon(self) -> bool:
        try:
            with self._hold_lock(self.daemon_lock, 0, ""):
                return False
        except InputError:
            return True
