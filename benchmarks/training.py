"""The data loader's rate, and a step beside stock `SFTTrainer` on the same frames."""

import tempfile
from pathlib import Path

from datasets import Dataset
from PIL import Image
from timing import SMOLVLM, Clock, race, report, row, sample_video
from transformers import AutoModelForImageTextToText, AutoProcessor, PrinterCallback
from trl import SFTConfig, SFTTrainer

from cambrian_p import CambrianPProcessor, CambrianPTrainer, CambrianPTrainingConfig, read_video
from cambrian_p.processing.datasets.rooms.room import Room
from cambrian_p.recipes.data.collator import Collator
from cambrian_p.recipes.training.parameter_groups import lora_config
from cambrian_p.recipes.training.trainer import training_rows

MESSAGES = [{"role": "user", "content": "Which way did I turn?"}, {"role": "assistant", "content": "Left."}]


class StockTrainer(SFTTrainer):
    def _send_telemetry(self) -> None:
        """A benchmark reports nothing either."""


def loader(folder: Path, record: dict) -> None:
    args = CambrianPTrainingConfig(str(folder), num_frames=32, frame_size=384)
    collator = Collator(
        training_rows(args, Dataset.from_list([record]))[1], args.examples(CambrianPProcessor.from_backbone(SMOLVLM))
    )
    for kind, position in (("joint", 0), ("pose-only", 1)):
        (seconds,) = race(lambda position=position: [collator([(epoch, position)]) for epoch in range(4)], rounds=1)
        row(f"One loader worker, {kind} rows, 480p H.264 to 384 pixels", f"{4 * 32 / seconds:.0f} frames a second")


def step(folder: Path, record: dict) -> None:
    common = {"output_dir": str(folder), "max_steps": 4, "save_strategy": "no", "use_cpu": True, "bf16": True}
    common |= {"activation_checkpointing": False, "per_device_train_batch_size": 1, "disable_tqdm": True}
    settings = {"num_frames": 4, "interleave_ratio": 0, "use_peft": True, "feature_cache_gb": 0}
    args, clocks = CambrianPTrainingConfig(**common, **settings), (Clock(), Clock())
    ours = CambrianPTrainer(SMOLVLM, args, Dataset.from_list([record]), callbacks=[clocks[0]])

    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False)
    images = [Image.fromarray(frame) for frame in read_video(record["video"], num_frames=4).frames]
    adapters = lora_config(type(ours.pose_model).from_pretrained(SMOLVLM), args)
    stock = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype="bfloat16")
    data = Dataset.from_list([{"images": images, "messages": MESSAGES}])
    config = SFTConfig(**common, max_length=None)
    theirs = StockTrainer(
        stock, config, None, data, processing_class=processor, peft_config=adapters, callbacks=[clocks[1]]
    )
    for trainer in (ours, theirs):
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    report(
        "SmolVLM2: a LoRA step, 4 frames, bfloat16; ours also trains a pose head",
        clocks[0].step_time(),
        "`SFTTrainer`",
        clocks[1].step_time(),
    )


with tempfile.TemporaryDirectory() as name:
    Room("test", 1, (480, 640), 20).posed.trajectory().save(poses := Path(name, "poses.json"))
    posed_row = {"video": str(sample_video((480, 640), 20).resolve()), "poses": str(poses), "messages": MESSAGES}
    for measure in (loader, step):
        measure(Path(name), posed_row)
