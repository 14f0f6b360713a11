"""The browsers that the PIN has unlocked. They are held in memory, so a restart locks them all."""

import secrets
import time
from collections.abc import Callable

IDLE_TIMEOUT_SECONDS = 300


class ManagerSessions:
    """Runs on the server's event loop only. The wall clock is used, because it advances during sleep."""

    def __init__(self, get_time: Callable[[], float] = time.time) -> None:
        self._get_time = get_time
        self._activity_time_by_id: dict[str, float] = {}

    def open_session(self) -> str:
        session_id = secrets.token_urlsafe()
        open_entries = {key: value for key, value in self._activity_time_by_id.items() if self.is_open(key)}
        self._activity_time_by_id = {**open_entries, session_id: self._get_time()}
        return session_id

    def is_open(self, session_id: str) -> bool:
        activity_time = self._activity_time_by_id.get(session_id)
        return activity_time is not None and abs(self._get_time() - activity_time) < IDLE_TIMEOUT_SECONDS

    def record_activity(self, session_id: str) -> None:
        if self.is_open(session_id):
            self._activity_time_by_id[session_id] = self._get_time()

    def close_session(self, session_id: str) -> None:
        self._activity_time_by_id.pop(session_id, None)

    def close_all_sessions(self) -> None:
        self._activity_time_by_id.clear()
