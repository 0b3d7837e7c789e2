"""A benchmark's files: its copy on this machine, which revision that is, and its videos, which come in archives."""

import re
import tarfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from filelock import FileLock

from ...processing.files.fingerprints import fingerprint
from ...processing.files.outputs import new_folder
from ...processing.files.text import replacing

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@dataclass(frozen=True)
class Copy:
    """`revision` is the Hub's commit, if the folder tells it."""

    folder: Path
    revision: str | None


def fetch(repository: str, folder: Path | None, revision: str | None) -> Copy:
    """The user's `folder`, or else a download. Every process may call this: the Hub's client takes locks."""
    from huggingface_hub import snapshot_download

    if folder is not None:
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder}: no such folder; name a copy of {repository}.")
        commit = _commit_of(folder)
        if revision and not (commit or "").startswith(revision):
            known = f"is at revision {commit[:8]}" if commit else "does not record its revision"
            raise ValueError(f"{folder} {known}; leave out either --revision or --data.")
        return Copy(folder, commit)
    try:
        folder = Path(snapshot_download(repository, repo_type="dataset", revision=revision))
    except OSError as error:
        raise OSError(
            f"{repository} cannot be fetched from the Hub{f' at {revision}' if revision else ''}; log in, or name a "
            "local copy with --data."
        ) from error
    return Copy(folder, _commit_of(folder))


def _commit_of(folder: Path) -> str | None:
    """The Hub's cache names a folder after it, and `hf download --local-dir` notes it for each file."""
    if re.fullmatch("[0-9a-f]{40}", folder.resolve().name):
        return folder.resolve().name
    notes = folder.glob(".cache/huggingface/download/*.metadata")
    commits = {note.read_text().partition("\n")[0] for note in notes}
    return commits.pop() if len(commits) == 1 else None


class Videos:
    """Finds a benchmark's videos, and unpacks them under `HF_HOME / name`, where lmms-eval keeps them too."""

    def __init__(self, folder: Path, name: str) -> None:
        from huggingface_hub import constants

        self.folder, self.unpacked = folder, Path(constants.HF_HOME, name)
        self._found: dict[tuple[str, ...], Path] = {}

    def find(self, *names: str) -> Path:
        """A video by any of its possible paths. The benchmark's own copy comes before one that was unpacked earlier."""
        if names not in self._found:
            inside = [name for name in names if ".." not in Path(name).parts and not Path(name).is_absolute()]
            ways = (self._in_folder, self._in_zips, self._in_tars, lambda name: _existing(self.unpacked / name))
            if (file := next(filter(None, (way(name) for way in ways for name in inside)), None)) is None:
                raise FileNotFoundError(
                    f"{names[0]} is neither in {self.folder} nor in its archives; download the benchmark's videos."
                )
            self._found[names] = file
        return self._found[names]

    def _in_folder(self, name: str) -> Path | None:
        return _existing(self.folder / name) or _existing(self.folder / self.unpacked.name / name)

    def _in_zips(self, name: str) -> Path | None:
        for archive, member in self._zip_members.get(Path(name).name, ()):
            if f"/{member.filename}".endswith(f"/{name}"):
                file = self.unpacked / name
                if file.exists() and zlib.crc32(file.read_bytes()) != member.CRC:  # it is of other data
                    file = self.unpacked / f"{member.CRC:08x}-{member.file_size}" / name
                if not file.exists():
                    with ZipFile(archive) as members, replacing(file) as partial:
                        partial.write_bytes(members.read(member))
                return file
        return None

    def _in_tars(self, name: str) -> Path | None:
        return next((file for file in self._tar_members.get(Path(name).name, ()) if file.match(name)), None)

    @cached_property
    def _zip_members(self) -> dict[str, list[tuple[Path, ZipInfo]]]:
        """By their file names."""
        found: dict[str, list[tuple[Path, ZipInfo]]] = {}
        for archive in sorted(self.folder.rglob("*.zip")):
            try:
                with ZipFile(archive) as members:
                    for member in members.infolist():
                        found.setdefault(Path(member.filename).name, []).append((archive, member))
            except BadZipFile as error:
                raise ValueError(f"{archive} is damaged or cut short; download it again.") from error
        return found

    @cached_property
    def _tar_members(self) -> dict[str, list[Path]]:
        """The same for tar files. They can only be read from the start, so each is unpacked whole."""
        found: dict[str, list[Path]] = {}
        for archive in sorted(file for file in self.folder.rglob("*") if file.name.endswith(_TAR_SUFFIXES)):
            for file in sorted(self._unpack(archive).rglob("*")):
                found.setdefault(file.name, []).append(file)
        return found

    def _unpack(self, archive: Path) -> Path:
        folder = self.unpacked / f"{archive.name}-{fingerprint([archive])[:12]}"
        self.unpacked.mkdir(parents=True, exist_ok=True)
        with FileLock(self.unpacked / ".lock"):  # other processes wait here for the first
            if not folder.exists():
                try:
                    with new_folder(folder) as partial, tarfile.open(archive) as members:
                        members.extractall(partial, filter="data")
                except (tarfile.TarError, EOFError) as error:
                    raise ValueError(f"{archive} cannot be unpacked ({error}); download it again.") from error
        return folder


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
