"""A process that runs one call at a time, and is replaced when a call hangs or crashes it."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import cv2
import psutil
from threadpoolctl import threadpool_limits

T = TypeVar("T")


class Worker:
    """`errors` are raised as they are, beside `ValueError` and `OSError`. `threads` limits the native libraries'."""

    def __init__(self, *errors: type[Exception], threads: int | None = None) -> None:
        self._errors, self._threads = (ValueError, OSError, *errors), threads
        self._process: BaseProcess | None = None
        self._is_closed, self._lock = False, threading.Lock()

    def call(self, seconds: float | None, function: Callable[..., T], *arguments: Any) -> T:
        """Raises what `function` does, or `TimeoutError`, or `ChildProcessError`; `CancelledError` once closed."""
        try:
            self._start()
            self._pipe.send((function, arguments))
            if not self._pipe.poll(seconds):
                self._stop()
                raise TimeoutError(f"no result after {seconds:g} s")
            result = self._pipe.recv()
        except (EOFError, ConnectionError) as error:
            status = self._stop()
            if self._is_closed:
                raise CancelledError from error
            raise ChildProcessError(f"the process ended with status {status}") from error
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        """Any thread may do this, to end a call."""
        self._is_closed = True
        self._stop()

    def _start(self) -> None:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if self._process is not None:
                return
            # A fork would inherit the locks of other threads, and CUDA's state.
            context, self._scratch = multiprocessing.get_context("spawn"), tempfile.mkdtemp(prefix="cambrian-p-")
            self._pipe, theirs = context.Pipe()
            arguments = theirs, self._scratch, self._errors, self._threads
            self._process = context.Process(target=_serve, args=arguments, daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.recv()  # so that starting does not count toward a call's time limit
        except EOFError as error:
            if not self._is_closed:
                raise RuntimeError("A worker process could not start; its own error is above.") from error
            raise

    def _stop(self) -> int | None:
        with self._lock:
            process, self._process = self._process, None
            if process is None:
                return None
            _kill_children(process.pid)
            process.kill()
            process.join()
            shutil.rmtree(self._scratch, ignore_errors=True)
            return process.exitcode


def _kill_children(pid: int | None) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


def _serve(pipe: Connection, scratch: str, errors: tuple[type[Exception], ...], threads: int | None) -> None:
    def end_with_parent() -> None:
        parent: Any = multiprocessing.parent_process()
        parent.join()
        _kill_children(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to report
    threading.Thread(target=end_with_parent).start()
    tempfile.tempdir = scratch
    if threads:
        cv2.setNumThreads(threads)
        threadpool_limits(threads)
    with contextlib.suppress(EOFError, ConnectionError):
        pipe.send(None)
        while True:
            function, arguments = pipe.recv()
            try:
                result = function(*arguments)
            except errors as error:
                result = error
            except Exception as error:  # a native library's own types may not survive the pipe
                result = ChildProcessError(f"{type(error).__name__}: {error}")
            pipe.send(result)
