"""Gathers a module and those it imports into one flat folder, as `trust_remote_code` requires."""

import re
from pathlib import Path
from typing import Any

_RELATIVE_IMPORT = re.compile(r"^( *from )(?:\.|\.\.(\w+)\.)(\w+)( import)", re.MULTILINE)


def _gather(module: Path) -> dict[str, str]:
    pending, sources = [module], {}
    while pending:
        file = pending.pop()
        if file.name in sources:
            continue
        source = file.read_text(encoding="utf-8")
        for _, package, name, _ in _RELATIVE_IMPORT.findall(source):
            pending.append((file.parent.parent / package if package else file.parent) / f"{name}.py")
        sources[file.name] = _RELATIVE_IMPORT.sub(r"\1.\3\4", source)
    return sources


class RemoteCodeMixin:
    code_file: Path  # the module that defines the class

    @classmethod
    def code_files(cls) -> dict[str, str]:
        """The source of each, by its name."""
        return _gather(cls.code_file)

    def save_code(self, folder: str | Path) -> None:
        sources = {Path(folder, name): source for name, source in self.code_files().items()}
        if not Path(folder, self.code_file.name).exists():  # it was not saved here before, so no module is out of date
            for file, source in sources.items():
                if file.exists() and file.read_bytes().splitlines() != source.encode().splitlines():
                    raise FileExistsError(f"Saving would replace {file}; choose a new folder.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file, source in sources.items():
            file.write_text(source, encoding="utf-8")

    def _get_files_timestamps(self, working_dir: Any) -> dict[str, float]:
        """`save_pretrained(push_to_hub=True)` leaves behind the files listed here, and the code is written first."""
        code, earlier = self.code_files(), super()._get_files_timestamps(working_dir)  # type: ignore[misc]
        return {name: time for name, time in earlier.items() if name not in code}
