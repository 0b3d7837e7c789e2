"""VSI-Bench's official way of reading and scoring one answer, which VSTI-Bench and ReVSI share."""

import math

import numpy as np

TOLERANCES = 1 - np.linspace(0.5, 0.95, 10)  # their rounding is part of the protocol: exactly 20% off scores 0.6


def extract_answer(prediction: str) -> str:
    return prediction.split(" ")[0].rstrip(".").strip()


def parse_number(prediction: str) -> float | None:
    try:
        number = float(extract_answer(prediction))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def score_choice(prediction: str, letter: str) -> float:
    return float(extract_answer(prediction).lower() == letter.lower())


def score_number(prediction: str, truth: float) -> float:
    number = parse_number(prediction)
    return 0.0 if number is None else relative_accuracy(number, truth)


def relative_accuracy(number: float, truth: float) -> float:
    """The share of `TOLERANCES` that the relative error is within. Only 0 is near 0."""
    return float((abs(number - truth) / abs(truth) <= TOLERANCES).mean() if truth else number == 0)
