"""What a checkpoint can and cannot do, in sentences for its model card and the web page."""

from typing import Any


def known_wordings(processor: Any) -> list[str]:
    """The questions of a model that knows only a few, with a name in each slot. Other models have none."""
    known = processor.known_questions or {"templates": [], "names": []}
    return [template.format(*known["names"]) for template in known["templates"] if "\n" not in template]


def model_limits(config: Any, processor: Any, num_frames: int | None = None) -> list[str]:
    limits = [
        f"Answers draw on {num_frames or processor.num_frames} evenly spread frames, without sound, and can be wrong."
    ]
    if processor.known_questions:
        limits.append(
            f"It is a small model for generated rooms, and knows only {len(known_wordings(processor))} kinds of "
            "question. On real video, do not rely on its answers, or on its positions until they are refined."
        )
    if not config.gives_poses:
        return [*limits, "It has no trained pose head, so it gives no camera path."]
    limits.append(
        "Positions are in metres, as far as the model can judge them from pictures."
        if config.is_metric
        else "Positions are not in metres: their scale is arbitrary."
    )
    if config.trained_frames:
        apart = f", up to {config.trained_spacing:.2g} s apart" if config.trained_spacing else ""
        limits.append(
            f"It places {config.trained_frames} frames at a time{apart}. cambrian-p joins longer paths from such "
            "windows, which drift unless they are refined against the pixels."
        )
    return limits
