"""Copies a module and all that it imports into a checkpoint, as the flat files that `trust_remote_code` requires.

Only imports at the top level of a module are copied. An import inside a function marks what a checkpoint does not need
to run, such as plotting: in the copy, it refers to the installed package.
"""

import ast
import sys
import textwrap
from importlib.util import find_spec, resolve_name
from pathlib import Path

PACKAGE = "cambrian_p"
_NEEDS_PACKAGE = """\
try:
    from {module} import {names}
except ImportError as error:
    raise ImportError("A checkpoint does not carry this code; install the cambrian-p package.") from error"""


def flat_name(module: str) -> str:
    """`cambrian_p.processing.video.sources` becomes `video_sources`. A module that is already a copy keeps its name."""
    root, *parts = module.split(".")
    return "_".join(parts[1:] or parts) if root == PACKAGE else parts[-1]


def gather(entry: str) -> dict[str, str]:
    """The source of the module `entry` and of those that it needs, by flat file name."""
    modules: dict[str, str] = {}
    pending, sources = [entry], {}
    while pending:
        module = pending.pop()
        file = f"{flat_name(module)}.py"
        if modules.setdefault(file, module) != module:
            raise ImportError(f"{module} and {modules[file]} would both be saved as {file}; rename one.")
        if file not in sources:
            sources[file], imported = _flatten(module)
            pending += imported
    return sources


def _flatten(module: str) -> tuple[str, list[str]]:
    """The module's source with its imports of our modules rewritten, and those that have to be copied with it."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ImportError(f"{module} cannot be saved with a checkpoint, since its source was not found.")
    source = Path(spec.origin).read_text(encoding="utf-8")
    lines, imported = source.split("\n"), []
    nodes = list(ast.walk(ast.parse(source)))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    type_blocks = [node for node in nodes if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    for node in sorted(imports, key=lambda node: -node.lineno):  # from the last, so that line numbers stay valid
        if any(node in block.body for block in type_blocks):  # transformers would demand that it is installed
            lines[node.lineno - 1 : node.end_lineno] = [" " * node.col_offset + "pass"]
            continue
        if isinstance(node, ast.Import):
            if any(alias.name.partition(".")[0] == PACKAGE for alias in node.names):
                raise ImportError(f"{spec.origin}, line {node.lineno}: write this import as `from module import name`.")
            continue
        target = resolve_name("." * node.level + (node.module or ""), spec.parent)
        is_top_level = node.col_offset == 0
        if not node.level and not (is_top_level and target.partition(".")[0] == PACKAGE):
            continue
        names = ", ".join(map(ast.unparse, node.names))
        if not is_top_level:
            statement = textwrap.indent(_NEEDS_PACKAGE.format(module=target, names=names), " " * node.col_offset)
        elif any(f"{target}.{alias.name}" in sys.modules for alias in node.names):
            raise ImportError(f"{spec.origin}, line {node.lineno}: import names from {names}, not the module itself.")
        else:
            statement = f"from .{flat_name(target)} import {names}"
            imported.append(target)
        lines[node.lineno - 1 : node.end_lineno] = [statement]
    return "\n".join(lines), imported


class RemoteCodeMixin:
    code_module: str  # the module that defines the class

    def save_code(self, folder: str | Path) -> None:
        sources = {Path(folder, name): source for name, source in gather(self.code_module).items()}
        was_saved_here = Path(folder, f"{flat_name(self.code_module)}.py").exists()
        for file, source in sources.items():
            if not was_saved_here and file.exists() and file.read_bytes().splitlines() != source.encode().splitlines():
                raise FileExistsError(f"Saving would replace {file}; choose a new folder.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file, source in sources.items():
            file.write_text(source, encoding="utf-8")

    def _get_files_timestamps(self, working_dir: str | Path) -> dict[str, float]:
        """`push_to_hub=True` skips the files that are listed here. The code is written earlier, but must go too."""
        code, earlier = gather(self.code_module), super()._get_files_timestamps(working_dir)  # type: ignore[misc]
        return {name: time for name, time in earlier.items() if name not in code}
