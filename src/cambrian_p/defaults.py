"""Choices that the command line shows in its help, so kept apart from anything slow to import."""

ASK_MODEL = "nyu-visionx/Cambrian-P-7B"
POSE_MODEL = "nyu-visionx/Cambrian-P-7B-Mix-MA"
SMALL_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
MAX_NEW_TOKENS = 128
DTYPES = ("auto", "float32", "bfloat16", "float16")
