"""Stopping a running job from another thread."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_EVENTS: ContextVar[tuple[Event, ...]] = ContextVar("cancel_events", default=())


@contextmanager
def cancellable(event: Event) -> Iterator[None]:
    """Once `event` is set, this thread's answers and paths raise `CancelledError` at their next step.

    Other threads that share the model go on, and a watched video can be asked again.
    """
    token = _EVENTS.set((*_EVENTS.get(), event))
    try:
        yield
    finally:
        _EVENTS.reset(token)


def check_cancelled() -> None:
    _check(_EVENTS.get())


def checking_cancelled(progress: Callable[[float], object]) -> Callable[[float], object]:
    """A progress callback that also stops the calling thread's job, whichever thread reports to it."""
    events = _EVENTS.get()

    def report(share: float) -> object:
        _check(events)
        return progress(share)

    return report


def _check(events: tuple[Event, ...]) -> None:
    if any(event.is_set() for event in events):
        raise CancelledError("The job was cancelled.")
