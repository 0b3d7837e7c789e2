"""Optional dependencies."""

import shlex
import sys
from importlib.metadata import requires
from importlib.util import find_spec


def requirements(extra: str | None = None) -> list[str]:
    """The packages of an extra, or those that every install has."""
    lines = (line.partition(";") for line in requires("cambrian-p") or ())
    return [name.strip() for name, _, marker in lines if (f'extra == "{extra}"' in marker if extra else not marker)]


def require_extra(extra: str, module: str, job: str) -> None:
    """The command lists the extra's own packages, so it works wherever this package came from."""
    if find_spec(module) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", *requirements(extra)])
        raise ImportError(f"{job} needs the `{extra}` extra; run: {command}")
