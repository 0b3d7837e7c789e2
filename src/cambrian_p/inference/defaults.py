"""Choices that the command line shows in its help, so kept apart from anything slow to import."""

from pathlib import Path

ASK_MODEL = "nyu-visionx/Cambrian-P-7B"
POSE_MODEL = "nano"
POSE_BENCHMARK_MODEL = "nyu-visionx/Cambrian-P-7B-Mix-MA"
SMALL_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
ALTERNATIVES = f"smaller models are {SMALL_MODEL} for questions, and the embedded `nano` for poses"
MAX_NEW_TOKENS = 128
QUANTIZATIONS = ("int8", "4bit")
DTYPES = ("auto", "float32", "bfloat16", "float16")
SPATIAL_BENCHMARKS = ("vsibench", "vstibench", "revsi")
LMMS_TASKS = (
    *("sparbench", "mmsi-bench", "mmsi-video", "mindcube", "mindcube-tiny", "tomato", "mvbench", "egoschema"),
    *("egoschema-subset", "perception-test"),
)
NANO = Path(__file__).parents[1] / "nano"


def resolve(name: str | Path) -> str:
    """`nano` is the embedded checkpoint. A folder of that name is `./nano`."""
    return str(NANO) if name == "nano" else str(name)


def public_name(name: str) -> str:
    """What others may see of a model's name: of a folder, not the way to it."""
    return Path(name).resolve().name if Path(name).is_dir() else name
