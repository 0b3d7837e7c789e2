"""Run a recipe: `cambrian-p train RECIPE`, or `accelerate launch -m cambrian_p.recipes.train --config RECIPE`."""

import argparse
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..modeling_cambrian_p.kernels.hardware import is_out_of_memory
from ..processing.files.text import reporting_write_errors
from .inspection import describe_lengths, describe_memory, sample_prompts
from .settings import apply_overrides, build, read_recipe
from .training.arguments import CambrianPTrainingConfig
from .training.models import load_processor
from .training.runs import RunFolder
from .training.trainer import CambrianPTrainer, training_rows


def load_recipe(name: str, overrides: list[str]) -> tuple[CambrianPTrainingConfig, dict[str, Any]]:
    values = read_recipe(name)
    apply_overrides(values, overrides)
    values.setdefault("output_dir", f"runs/{Path(name).stem}")
    return build(CambrianPTrainingConfig, {"disable_tqdm": not sys.stderr.isatty()} | values, name), values


def train(name: str, overrides: list[str], dry_run: bool = False) -> None:
    args, values = load_recipe(name, overrides)
    if dry_run:
        return describe(args)
    folder = RunFolder(args, values)
    with folder.claimed(), reporting_write_errors(folder.path), _explaining_memory(args):
        rows = training_rows(args)
        checkpoint, is_finished = folder.starting_point(rows[0])
        if not is_finished:
            trainer = CambrianPTrainer(args=args, rows=rows)
            folder.record(is_finished=False)
            trainer.train(resume_from_checkpoint=checkpoint)
            trainer.save_model()
            trainer.save_state()
            folder.record(is_finished=True)
    if args.should_save:
        done = f"{folder.path} holds this run, finished; there is nothing to train"
        print(done if is_finished else f"Saved the model to {args.output_dir}", file=sys.stderr)


@contextmanager
def _explaining_memory(args: CambrianPTrainingConfig) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        fixes = {
            "a lower per_device_train_batch_size": args.per_device_train_batch_size > 1,
            "activation_checkpointing: true": not args.activation_checkpointing,
            "use_peft: true": not args.use_peft,
            "load_in_4bit: true": args.use_peft and not args.load_in_4bit,
            "fewer num_frames": True,
        }
        helpful = ", or ".join(fix for fix, applies in fixes.items() if applies)
        raise MemoryError(f"{args.device} ran out of memory; try {helpful}. --dry-run estimates the need.") from error


def describe(args: CambrianPTrainingConfig) -> None:
    mixture, epochs = training_rows(args)
    print(epochs.describe(), *mixture.remarks(), sep="\n")
    processor = load_processor(args.model_name_or_path, args)
    prompts, problems = sample_prompts(epochs, args.examples(processor))
    lines = describe_lengths(prompts, processor.max_length)
    rows_a_step = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
    print(*lines, f"{rows_a_step} rows a step; {math.ceil(len(epochs) / rows_a_step):,} steps an epoch", sep="\n")
    if prompts:
        print(*describe_memory(prompts, processor, args), sep="\n")
    if problems := mixture.bad_rows + problems:
        print(*problems, sep="\n")
        raise ValueError(f"{len(problems)} rows are unreadable; `cambrian-p data check` tests all rows.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", required=True, metavar="RECIPE")
    parser.add_argument("--dry-run", action="store_true")
    known, overrides = parser.parse_known_args()
    try:
        train(known.config, overrides, known.dry_run)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        sys.exit(f"cambrian-p: {' '.join(str(error).split())}")


if __name__ == "__main__":
    main()
