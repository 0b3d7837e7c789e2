"""The videos that browsers have open."""

import secrets
import threading
import time

from .visit import Visit

KEPT_SECONDS = 3600  # after its page last asked for it; an open page keeps asking
KEPT_VISITS = 32  # each holds a video's cache, on the model's device
RELOAD_SECONDS = 3.0  # a page that leaves has this long to come back, before its jobs are stopped


class Visits:
    """A visit's id is its only key, so it cannot be guessed."""

    def __init__(self) -> None:
        self._visits: dict[str, Visit] = {}
        self._lock = threading.Lock()

    def add(self, visit: Visit) -> str:
        with self._lock:
            self._visits[visit_id := secrets.token_urlsafe(16)] = visit
        self.tidy()
        return visit_id

    def get(self, visit_id: str) -> Visit | None:
        if visit := self._visits.get(visit_id):
            visit.last_seen = time.monotonic()
        return visit

    def remove(self, visit_id: str) -> None:
        with self._lock:
            if visit := self._visits.pop(visit_id, None):
                visit.close()

    def note_leaving(self, visit: Visit) -> None:
        def stop_unless_back(last_seen: float) -> None:
            if visit.last_seen == last_seen:
                visit.stop()

        timer = threading.Timer(RELOAD_SECONDS, stop_unless_back, [visit.last_seen])
        timer.daemon = True
        timer.start()

    def tidy(self, kept: int = KEPT_VISITS) -> None:
        with self._lock:
            newest_first = sorted(self._visits.items(), key=lambda entry: -entry[1].last_seen)
        for rank, (visit_id, visit) in enumerate(newest_first):
            if rank >= kept or time.monotonic() - visit.last_seen > KEPT_SECONDS:
                self.remove(visit_id)
