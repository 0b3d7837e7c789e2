"""The one guard on what commands write. It runs before the work, so that a refusal costs nothing."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .suffixes import IMAGE_SUFFIXES
from .text import has_our_mark, reporting_write_errors


def check_output(
    path: Path, is_earlier_output: Callable[[Path], bool] = lambda path: False, inputs: Iterable[str | Path] = ()
) -> None:
    """Refuse a place that cannot be written, or that holds anything but this command's own earlier output."""
    for given in map(Path, inputs):
        if path.exists() and given.exists() and path.samefile(given):
            raise FileExistsError(f"{path} is an input of this command; choose another name for the output.")
        if path.suffix.lower() in IMAGE_SUFFIXES and given.is_dir() and path.resolve().parent == given.resolve():
            raise ValueError(f"{path} would become one of the frames in {given}; choose a place outside that folder.")
    folder = path if path.is_dir() else next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermissionError(f"{path} cannot be written, as {folder} is not a writable folder; choose another.")
    if path.exists() and not _is_empty(path) and not is_earlier_output(path):
        raise FileExistsError(
            f"{path} exists already, and is not an earlier result of the same kind; choose another name, or remove it."
        )


def check_picture(path: Path, inputs: Iterable[str | Path] = ()) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise ValueError(f"{path}: unknown picture format; use .png, .jpg, .svg or .pdf.")
    check_output(path, has_our_mark, inputs)


def check_new_folder(folder: Path) -> None:
    """That `new_folder` will be able to put one here."""
    if folder.is_file():
        raise FileExistsError(f"{folder} exists already, as a file; choose a new folder.")
    check_output(folder)
    if folder.resolve() == Path.cwd() or os.path.ismount(folder):
        raise ValueError(f"{folder} is in use, so a finished folder cannot take its place; name a new one inside it.")


@contextmanager
def exclusive(lock_file: Path, output: Path) -> Iterator[None]:
    """Refuse if another run is writing `output`. The system frees the lock of a run that is killed."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_file, timeout=0))
        except Timeout as error:
            raise FileExistsError(f"Another run is writing {output}; wait for it, or choose another name.") from error
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes no open file
                lock_file.unlink()


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `folder` only if the block succeeds.

    It lies in plain sight, since a kill leaves it behind with what may be gigabytes. The next attempt clears it.
    """
    check_new_folder(folder)
    folder = folder.resolve()
    workplace = folder.with_name(f"{folder.name}.unfinished")
    content, lock_file = workplace / "content", workplace / "cambrian-p.lock"
    check_output(workplace, lambda _: lock_file.exists())
    try:
        with exclusive(lock_file, folder), reporting_write_errors(folder):
            shutil.rmtree(content, ignore_errors=True)
            content.mkdir()
            try:
                yield content
            except BaseException:
                shutil.rmtree(content, ignore_errors=True)
                raise
            try:
                if folder.exists():
                    folder.rmdir()  # Windows renames nothing onto a folder, even an empty one
                content.rename(folder)
            except OSError as error:
                raise OSError(f"{content} is whole, but cannot become {folder} ({error}); move it yourself.") from error
    finally:
        with suppress(OSError):  # it is not empty if another run holds it
            workplace.rmdir()


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.is_file() and not path.stat().st_size
