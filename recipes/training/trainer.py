"""Interleaved training of text and pose (paper, Section 3.3) on TRL's `SFTTrainer`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import PeftConfig, PeftModel
from torch import Tensor, nn
from transformers.trainer_utils import TrainOutput
from trl import SFTTrainer

from ...modeling_cambrian_p.kernels.cpu_layers import use_cpu_layers
from ...modeling_cambrian_p.losses import PoseSupervision
from ...modeling_cambrian_p.modeling_cambrian_p import POSE_MODULES, CambrianPForConditionalGeneration, CambrianPOutput
from ...modeling_cambrian_p.tokens import IGNORED_LABEL
from ...processing.processing_cambrian_p import CambrianPProcessor
from ..data.collator import Collator, Keys, Loader
from ..data.epochs import Batches, Epochs
from ..data.mixture import DatasetSettings, Mixture, dataset_settings, load_mixture
from ..settings import LAUNCHER_FILES
from .arguments import CambrianPTrainingConfig
from .feature_cache import FeatureCache
from .meter import Meter
from .models import load_for_training, load_processor
from .optimizer import MuonWithAdamW, parameter_groups
from .parameter_groups import freeze, lora_config, part_of

Batch = dict[str, Any]
Divisors = tuple[
    int, ...
]  # of the text loss and of the pose loss: the labelled tokens and posed videos of a whole step


def training_rows(args: CambrianPTrainingConfig, dataset: Dataset | None = None) -> tuple[Mixture, Epochs]:
    """Read the data, and refuse a run that cannot learn what it was asked to."""
    if dataset is None and not args.datasets:
        raise ValueError("The recipe has no data; add `datasets: [{path: manifest.jsonl}]`.")
    mixture = _mixture(args.datasets, dataset, args.seed)
    epochs = Epochs(mixture.table, args.interleave_ratio, args.use_poses, _data_seed(args), args.questions_per_video)
    if mixture.bad_rows and (len(mixture.bad_rows) > args.max_bad_rows or not len(epochs)):
        raise _too_many_bad_rows(mixture.bad_rows, args.max_bad_rows)
    if not len(epochs) or (args.use_poses and not epochs.posed):
        fix = "add `poses` to some rows, or set pose_loss_weight: 0" if len(epochs) else "check `datasets`"
        raise ValueError(f"There are no {'posed ' * args.use_poses}rows to train on; {fix}. {epochs.describe()}.")
    return mixture, epochs


def _mixture(entries: list[Any], dataset: Dataset | None, seed: int, is_held_out: bool = False) -> Mixture:
    if dataset is None:
        return load_mixture(dataset_settings(entries), seed, is_held_out=is_held_out)
    return load_mixture([DatasetSettings("the data set")], seed, records=dataset)


def _data_seed(args: CambrianPTrainingConfig) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def _too_many_bad_rows(problems: list[str], cap: int) -> ValueError:
    count = f"{len(problems)} rows are unreadable (max_bad_rows is {cap})"
    return ValueError(f"{count}, and `cambrian-p data check` lists them. The first is {problems[0]}")


class CambrianPTrainer(SFTTrainer):
    """
    Args:
        model: A model or a name. By default `args.model_name_or_path`.
        train_dataset: A `datasets.Dataset` with a manifest's keys as columns. By default `args.datasets`.
        eval_dataset: The same for validation. By default `args.eval_datasets`.
        rows: The result of `training_rows`, if they have been read already.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: Any = None,  # noqa: ANN401 (a name or a model, as upstream takes it)
        args: CambrianPTrainingConfig | None = None,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | None = None,
        processing_class: CambrianPProcessor | None = None,
        peft_config: PeftConfig | None = None,
        rows: tuple[Mixture, Epochs] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(args, CambrianPTrainingConfig):
            raise TypeError("args must be a CambrianPTrainingConfig.")
        if unsupported := kwargs.keys() & {"data_collator", "compute_metrics", "compute_loss_func", "formatting_func"}:
            raise TypeError(f"CambrianPTrainer has its own {', '.join(unsupported)}; leave it out.")
        self.mixture, self.epochs = rows or training_rows(args, train_dataset)
        self.skipped = dict.fromkeys(self.mixture.bad_rows, "")
        if eval_dataset is not None or args.eval_datasets:
            validation = _mixture(args.eval_datasets, eval_dataset, args.seed, is_held_out=True)
            if validation.bad_rows:
                raise ValueError(f"A validation row is unreadable: {validation.bad_rows[0]}")
            eval_dataset = validation.table
        model = args.model_name_or_path if model is None else model
        is_loaded = isinstance(model, nn.Module)
        processor = processing_class or load_processor(model.name_or_path if is_loaded else model, args)
        self.examples = args.examples(processor)
        model = model if is_loaded else load_for_training(model, args)

        self.pose_model: CambrianPForConditionalGeneration = (
            model.get_base_model() if isinstance(model, PeftModel) else model
        )
        if args.use_poses and not self.pose_model.config.has_pose_head:
            raise ValueError("The model has no pose head; load it with from_backbone, or set pose_loss_weight: 0.")
        self.pose_model.config.pose_loss = args.pose_loss | {"weight": args.pose_loss_weight}
        if peft_config is None and args.use_peft and not isinstance(model, PeftModel):
            peft_config = lora_config(model, args)
        if peft_config is not None and self.pose_model.config.has_pose_head:
            present = (name for name in POSE_MODULES if hasattr(model, name))
            peft_config.modules_to_save = sorted({*(peft_config.modules_to_save or ()), *present})
        collator = Collator(self.epochs, self.examples, self.pose_model.takes_packed_rows)
        super().__init__(
            model, args, collator, self.mixture.table, eval_dataset, processor, peft_config=peft_config, **kwargs
        )

        self._prepare_parameters()
        self.data_collator: Collator = replace(collator, names_frames=self.feature_cache is not None)
        if self.is_fsdp_enabled:  # or each rank would keep whole gradients while it accumulates them
            self.accelerator.gradient_state.plugin_kwargs["sync_each_batch"] = True
        self.meter = Meter(self.accelerator)
        self.saw_metric_poses = False
        self.rows_learned = self.videos_learned = 0

    def _send_telemetry(self) -> None:
        """TRL reports each trainer that is built. We report nothing."""

    def _prepare_parameters(self) -> None:
        model, args = self.pose_model, self.args
        freeze(model, args.freeze)
        for name, weight in (("depth_head", args.depth_loss_weight), ("motion_probe", args.motion_loss_weight)):
            if hasattr(model, name):
                model.get_submodule(name).requires_grad_(weight > 0)
        trained = {part_of(name, model.backbone) for name, value in model.named_parameters() if value.requires_grad}
        if args.use_poses and "pose" not in trained:
            raise ValueError("The pose head is frozen; add camera_tokens and pose_head to PEFT's modules_to_save.")
        if isinstance(self.model, PeftModel) or args.dtype is None:
            for parameter in model.parameters():  # 16 bits would round away updates at these learning rates
                if parameter.requires_grad and not self.is_deepspeed_enabled:
                    parameter.data = parameter.data.float()
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        if args.use_cpu and not is_sharded and "vision" not in trained:
            use_cpu_layers(model.model.get_submodule(model.backbone.vision))
        can_cache = args.feature_cache_gb > 0 and not is_sharded and not trained & {"vision", "projector"}
        self.feature_cache = FeatureCache(model, args.feature_cache_gb * 1e9) if can_cache else None

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:  # type: ignore[has-type]
            model, args = self.model if model is None else model, self.args
            groups = parameter_groups(model, self.pose_model.backbone, args, set(self.get_decay_parameter_names(model)))
            kind, settings = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(args, model)
            self.optimizer = (MuonWithAdamW if args.muon else kind)(groups, **settings)
        return self.optimizer

    def _loader(self, collator: Collator, batches: Batches) -> Loader:
        args = self.args
        names = ("num_workers", "prefetch_factor", "persistent_workers", "multiprocessing_context")
        settings = {name: getattr(args, f"dataloader_{name}") for name in names}
        settings["pin_memory"] = args.dataloader_pin_memory and args.device.type == "cuda"
        settings["generator"] = torch.Generator()  # so that a new epoch does not disturb dropout's random numbers
        return Loader(Keys(batches.length), batch_sampler=batches, collate_fn=collator, **settings)

    def get_train_dataloader(self) -> Loader:
        args = self.args
        sizes = len(self.epochs), args.per_device_train_batch_size, args.process_index, args.world_size
        batches = Batches(*sizes, _data_seed(args), args.dataloader_drop_last, args.gradient_accumulation_steps)
        if args.world_size > 1:
            batches.sizes = self.epochs.sizes()
        return self._loader(self.data_collator, batches)

    def get_resumed_dataloader(self, dataloader: Loader, num_batches: int) -> Loader:
        return self._loader(self.data_collator, replace(cast(Batches, dataloader.batch_sampler), skip=num_batches))

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        self._say(self.epochs.describe(), *self.mixture.remarks())
        self._say(*(f"Skipping {problem}" for problem in self.mixture.bad_rows))
        if self.args.questions_per_video > 1 and not self.data_collator.packs:
            self._say("This model's rows cannot be packed, so each question of a group gets its own copy of the frames")
        if self.args.world_size == 1 and self.args.device.type == "cuda" and (count := torch.cuda.device_count()) > 1:
            launch = f"accelerate launch --config_file {LAUNCHER_FILES / 'ddp.yaml'} --num_processes {count}"
            launch += " -m cambrian_p.recipes.train --config RECIPE"
            self._say(f"Training on one of {count} GPUs. For all, run: {launch}")
        if not self.args.pose_loss_weight:  # the backbone will drift away from any head that it has
            self.pose_model.config.pose_head_trained = False
        self.meter.reset()
        result = super().train(*args, **kwargs)
        if len(self.skipped) > len(self.mixture.bad_rows):
            self._say(f"Skipped {len(self.skipped)} unreadable rows")
            if not self.rows_learned or (self.args.use_poses and not self.videos_learned):
                raise ValueError(f"No usable {'posed ' * self.args.use_poses}row was met: {self._problems()[-1]}")
        return result

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        """Upstream looks at the step count only after a step, so a resumed run that was complete would take one."""
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _say(self, *lines: str) -> None:
        if lines and self.is_world_process_zero():
            print(*lines, sep="\n", file=sys.stderr, flush=True)

    def _problems(self) -> list[str]:
        return [f"{origin}: {cause}" if cause else origin for origin, cause in self.skipped.items()]

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Divisors]:
        """Count labels and posed videos over the whole step and all ranks: both losses are means over those."""
        batches = [batch for _, batch in zip(range(num_batches), epoch_iterator, strict=False)]
        facts = [[*_counts(batch), *batch["notes"].reach] for batch in batches] or [[0] * 7]
        gathered = self.accelerator.gather(torch.tensor(facts, dtype=torch.float32, device=device)).cpu()
        tokens, videos, metric_videos, rows, skipped = gathered[:, :5].long().sum(0).tolist()
        frames, spacing = gathered[:, 5:].amax(0).tolist()
        if skipped:
            self._note_skipped([item for batch in batches for item in batch["notes"].skipped.items()])
        self.rows_learned += rows
        self.videos_learned += videos
        if videos and self.args.pose_loss_weight:
            config = self.pose_model.config
            self.saw_metric_poses |= metric_videos > 0
            config.pose_head_trained = True
            config.trained_frames = max(config.trained_frames or 0, int(frames))
            config.trained_spacing = max(config.trained_spacing or 0, round(spacing, 4)) or None
            config.has_steady_scale = self.saw_metric_poses and not self.args.normalize_by_depth
            config.is_metric = config.has_steady_scale and self.args.claims_metres
        return batches, (tokens, videos)

    def _note_skipped(self, found: list[tuple[str, str]]) -> None:
        for origin, cause in gather_object(found):
            if origin not in self.skipped:
                self.skipped[origin] = cause
                self._say(f"Skipping {origin}: {cause}")
        everything = len(self.skipped) - len(self.mixture.bad_rows) >= len(self.mixture.table)
        if len(self.skipped) > self.args.max_bad_rows or everything:
            raise _too_many_bad_rows(self._problems(), self.args.max_bad_rows)

    def _prepare_input(self, data: object) -> object:
        """Under DeepSpeed, upstream would round pose labels to 16 bits. The towers cast their own pixels."""
        return data.to(self.args.device) if isinstance(data, torch.Tensor) else super()._prepare_input(data)

    def _run(self, model: nn.Module, batch: Batch, divisors: Divisors, meter: Meter) -> CambrianPOutput:
        inputs = dict(batch)
        notes = inputs.pop("notes")
        if self.feature_cache and notes.frame_keys:
            with self.accelerator.autocast():
                self.feature_cache.replace_pixels(inputs, notes.frame_keys)
        others = inputs | {"num_items_in_batch": divisors[0], "num_posed_videos": divisors[1]}
        supervision = PoseSupervision(others)
        output = model(**others, pose_supervision=supervision, output_poses=False)
        meter.add_batch(inputs, output, divisors, notes.frames)
        return output

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Divisors | None = None
    ) -> Tensor | tuple[Tensor, CambrianPOutput]:
        # Without TRL's `fused_lm_head` flag the call reaches our own forward; with it, the head would never train.
        divisors = num_items_in_batch or _counts(inputs)[:2]
        output = self._run(model, inputs, divisors, self.meter)
        args, loss = self.args, output["loss"]
        frames = max(divisors[1], 1) * self.processing_class.num_frames
        if args.depth_loss_weight:
            loss = loss + args.depth_loss_weight * output["depth_loss"] / frames
        if args.motion_loss_weight:
            progress = self.state.global_step / max(self.state.max_steps, 1)
            motion = args.motion_loss_weight * output["motion_loss"] / frames
            # A loss outside its share of the run gets a weight of 0, so that every parameter still has a gradient.
            loss = (progress >= args.motion_only_until) * loss + (progress < args.motion_loss_until) * motion
        if num_items_in_batch:
            loss = loss * self.accelerator.num_processes  # ranks average their gradients
        return (loss, output) if return_outputs else loss

    @torch.no_grad()
    def evaluate(
        self, eval_dataset: Dataset | None = None, ignore_keys: object = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Losses, rotation errors, ATE and RPE on the same frames each time, without jitter or augmentation."""
        args = self.args
        table = self.eval_dataset if eval_dataset is None else _mixture([], eval_dataset, args.seed).table
        if table is None:
            raise ValueError("There is no validation data; add `eval_datasets` to the recipe.")
        epochs = Epochs(table, 0, args.use_poses, seed=0)
        examples = replace(self.examples, jitter=0, augmentation=None)
        collator = replace(self.data_collator, epochs=epochs, examples=examples)
        batches = Batches(len(epochs), args.per_device_eval_batch_size, args.process_index, args.world_size, seed=None)
        model, meter, skipped = self.model_wrapped, Meter(self.accelerator), []
        model.eval()  # DeepSpeed's returns nothing
        for batch in self._loader(collator, batches):
            inputs = self._prepare_inputs(batch)
            meter.add_paths(inputs, self._run(model, inputs, (1, 1), meter))
            skipped += batch["notes"].skipped.items()
        self._note_skipped(skipped)
        figures = meter.read()
        figures["loss"] = figures.get("text_loss", 0) + args.pose_loss_weight * figures.get("pose_loss", 0)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in figures.items()}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(args, self.state, self.control, metrics)  # type: ignore[has-type]
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self.meter.read() | {"skipped_rows": len(self.skipped)}
        super().log(logs, start_time)

    def floating_point_ops(self, inputs: Batch) -> int:
        return 0  # upstream's estimate leaves out the tower, and walks all parameters in every step

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Upstream calls this, unlike `_load_from_checkpoint`, under every launcher."""
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None:
            return
        config, saved = self.pose_model.config, self.pose_model.config.from_pretrained(checkpoint)
        for key in ("pose_head_trained", "is_metric", "has_steady_scale", "trained_frames", "trained_spacing"):
            setattr(config, key, getattr(saved, key))
        self.saw_metric_poses = saved.is_metric or saved.has_steady_scale

    def _issue_warnings_after_load(self, load_result: Any) -> None:  # noqa: ANN401 (torch's type is private)
        """Upstream only warns, and would go on from weights that were never loaded."""
        missing = set(load_result.missing_keys) - self.pose_model.all_tied_weights_keys.keys()
        if wrong := sorted(missing | set(load_result.unexpected_keys)):
            raise ValueError(f"The checkpoint does not fit this recipe's model, at {wrong[0]}; use a new output_dir.")

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if isinstance(self.model, PeftModel):
            for adapter in self.model.peft_config.values():
                if Path(base := adapter.base_model_name_or_path or "").is_dir() and base:
                    adapter.base_model_name_or_path = str(Path(base).resolve())
                adapter.revision = self.args.model_revision
            if self.args.should_save:  # PEFT writes no configuration, and without one the folder would not load by name
                self.pose_model.save_config(output_dir or self.args.output_dir, adapter_only=True)
        super()._save(output_dir, state_dict)


def _counts(batch: Batch) -> tuple[int, ...]:
    """Labelled tokens, posed videos, metric videos, rows and skipped rows."""
    posed = batch["pose_mask"].any(-1) if "pose_mask" in batch else torch.zeros(0, dtype=torch.bool)
    posed = posed * batch.get("pose_weights", 1)
    metric = posed * batch.get("is_metric", False)
    tokens = (batch["labels"][:, 1:] != IGNORED_LABEL).sum()
    return int(tokens), int(posed.sum()), int(metric.sum()), batch["notes"].rows, len(batch["notes"].skipped)
