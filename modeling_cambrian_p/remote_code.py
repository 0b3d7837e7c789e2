"""Gathers a module and those it imports into one flat folder, as `trust_remote_code` requires."""

import re
from pathlib import Path

_RELATIVE_IMPORT = re.compile(r"^( *from )(?:\.|\.\.(\w+)\.)(\w+)( import)", re.MULTILINE)


def save_code(module: Path, folder: str | Path) -> None:
    pending, seen = [module], set()
    while pending:
        file = pending.pop()
        if file.name in seen:
            continue
        seen.add(file.name)
        source = file.read_text(encoding="utf-8")
        for _, package, name, _ in _RELATIVE_IMPORT.findall(source):
            pending.append((file.parent.parent / package if package else file.parent) / f"{name}.py")
        Path(folder, file.name).write_text(_RELATIVE_IMPORT.sub(r"\1.\3\4", source), encoding="utf-8")
