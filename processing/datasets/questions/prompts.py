"""How VSI-Bench, and the benchmarks that follow it, word a question."""

PREAMBLE = "These are frames of a video.\n"
LETTER = "Answer with the option's letter from the given choices directly."
WORD = "Please answer the question using a single word or phrase."


def benchmark_prompt(question: str, options: list[str] | None, numeric_ending: str = WORD) -> str:
    """`options` already start with their letters."""
    return PREAMBLE + "\n".join([question, "Options:", *options, LETTER] if options else [question, numeric_ending])
