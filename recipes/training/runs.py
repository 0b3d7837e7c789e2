"""A run's folder: who may write there, and whether the work that it holds belongs to this run."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ...inference.defaults import resolve
from ...inference.descriptions import describe_model
from ...inference.processes import in_main_process
from ...modeling_cambrian_p.checkpoints.configs import fetching
from ...modeling_cambrian_p.checkpoints.remote_code import gather
from ...modeling_cambrian_p.modeling_cambrian_p import CambrianPForConditionalGeneration
from ...processing.files.fingerprints import digest_of
from ...processing.files.outputs import check_output, exclusive
from ...processing.files.text import read_json, read_text, write_text
from ...processing.processing_cambrian_p import CambrianPProcessor
from ..data.mixture import Mixture
from ..settings import RECIPE_FILE
from .arguments import CambrianPTrainingConfig

RUN_FILE, LOCK_FILE = "run.json", ".run.lock"
# What a run writes beside the modules that a checkpoint carries.
_WRITTEN = (
    *(RUN_FILE, RECIPE_FILE, "README.md", "checkpoint-*", "config.json", "*_config.json", "chat_template.jinja"),
    *("tokenizer.json", "trainer_state.json", "training_args.bin", "model*.safetensors*", "adapter_model.*"),
)


@dataclass(frozen=True)
class Run:
    """Digests of all that decides a run's weights."""

    settings: str
    data: str
    model: str
    is_finished: bool = False


class RunFolder:
    """The main process reads and writes it, and tells the others what it found."""

    def __init__(self, args: CambrianPTrainingConfig, recipe: dict[str, Any]) -> None:
        self.args, self.recipe, self.path = args, recipe, Path(args.output_dir)
        self._run: Run | None = None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Refuses a folder in which the run would replace other files, or which another run is using."""
        with ExitStack() as stack:
            in_main_process(lambda: self._claim(stack))
            yield

    def starting_point(self, mixture: Mixture) -> tuple[str | None, bool]:
        """The checkpoint to go on from, if any, and whether this very run is finished already."""
        return in_main_process(lambda: self._starting_point(mixture))

    def record(self, is_finished: bool) -> None:
        if self._run is None:  # in another process than the main one
            return
        write_text(self.path / RUN_FILE, json.dumps(asdict(replace(self._run, is_finished=is_finished))) + "\n")
        if self._stored_recipe() != self.recipe:
            write_text(self.path / RECIPE_FILE, yaml.safe_dump(self.recipe, sort_keys=False))

    def _claim(self, stack: ExitStack) -> None:
        name = self.args.model_name_or_path
        if name and Path(resolve(name)).resolve() == self.path.resolve():
            raise ValueError(f"{self.path} is the model that the run starts from; choose another output_dir.")
        is_an_older_run = ((self.path / "training_args.bin").is_file() or self._checkpoints()) and self._stored_recipe()
        if not (self._stored_run() or is_an_older_run):
            modules = {*gather(CambrianPForConditionalGeneration.code_module), *gather(CambrianPProcessor.code_module)}
            if taken := [file for pattern in (*_WRITTEN, *sorted(modules)) for file in self.path.glob(pattern)]:
                raise FileExistsError(f"Training would replace {taken[0]}; choose a new folder as output_dir.")
        check_output(self.path, Path.is_dir)
        stack.enter_context(exclusive(self.path / LOCK_FILE, self.path))

    def _starting_point(self, mixture: Mixture) -> tuple[str | None, bool]:
        resume, checkpoints, stored = self.args.resume_from_checkpoint, self._checkpoints(), self._stored_run()
        self._run = run = Run(digest_of(_as_text(self.recipe)), mixture.fingerprint(), self._model_digest())
        named = resume if isinstance(resume, str) else None
        is_own = named is not None and Path(named).resolve().parent == self.path.resolve()
        if is_own or not (checkpoints or (self.path / "config.json").exists()):  # there is nothing to mix up or to lose
            return named, False
        if stored and (stored.data, stored.model) != (run.data, run.model):
            changed = "data" if stored.data != run.data else "starting model"
            raise FileExistsError(
                f"{self.path} holds a run whose {changed} has changed since; choose another output_dir. To train its "
                "weights further, also name it or one of its checkpoints as model_name_or_path."
            )
        is_same = stored is not None and stored.settings == run.settings
        if not is_same and not (checkpoints and resume is True):
            problem = "with other settings" if stored else "that does not record what it was trained on"
            fix = "add --resume_from_checkpoint true, or " if checkpoints else ""
            raise FileExistsError(f"{self.path} holds a run {problem}; {fix}choose another output_dir.")
        if resume is False:
            return None, False
        return str(checkpoints[-1]) if checkpoints else named, bool(stored and is_same and stored.is_finished)

    def _model_digest(self) -> str:
        if self.args.from_scratch is not None or not (name := resolve(self.args.model_name_or_path or "")):
            return ""
        with fetching(name):
            return digest_of(describe_model(name, self.args.model_revision))

    def _checkpoints(self) -> list[Path]:
        """The whole ones, oldest first."""
        found = [path for path in self.path.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
        return sorted(filter(_is_whole, found), key=lambda path: int(path.name.partition("-")[2]))

    def _stored_run(self) -> Run | None:
        values = read_json(self.path / RUN_FILE) if (self.path / RUN_FILE).is_file() else None
        return Run(**values) if isinstance(values, dict) and values.keys() == Run.__annotations__.keys() else None

    def _stored_recipe(self) -> object:
        file = self.path / RECIPE_FILE
        return yaml.safe_load(read_text(file)) if file.is_file() else None


def _as_text(recipe: dict[str, Any]) -> str:
    """Without the keys that say where the run is and how to resume it, which change nothing that it learns."""
    return yaml.safe_dump({key: recipe[key] for key in recipe.keys() - {"output_dir", "resume_from_checkpoint"}})


def _is_whole(checkpoint: Path) -> bool:
    try:  # the state is written last
        return "global_step" in json.loads((checkpoint / "trainer_state.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError):
        return False
