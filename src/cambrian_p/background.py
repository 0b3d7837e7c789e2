"""Running the model in another process, so that tracking does not wait the seconds that torch takes to import."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

T = TypeVar("T")


class Job(Generic[T]):
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._results: list[T] = []

    def result(self) -> T:
        """Waits for it, and raises what the function did."""
        if not self._results:
            try:
                outcome = self._pipe.recv()
            except EOFError as error:
                raise ChildProcessError(
                    "The model's process ended without a result; it may have run out of memory."
                ) from error
            if isinstance(outcome, Exception):
                raise outcome
            self._results.append(outcome)
        return self._results[0]

    def check(self) -> None:
        """Raises if it has failed by now."""
        if not self._results and self._pipe.poll():
            self.result()


@contextmanager
def in_background(function: Callable[[], T]) -> Iterator[Job[T]]:
    """The process ends with the block, or with this process."""
    context = multiprocessing.get_context("spawn")  # a fork would inherit the decoder's threads' locks
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(function, theirs))
    process.start()
    theirs.close()
    try:
        yield Job(ours)
    finally:
        process.kill()
        process.join()


def _run(function: Callable[[], object], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        pipe.send(function())
    except (ValueError, OSError, MemoryError, ImportError) as error:
        pipe.send(error)
    os._exit(0)  # an orderly exit spends a second on freeing torch's objects


def exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
