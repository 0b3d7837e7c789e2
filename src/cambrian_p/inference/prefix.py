"""A prompt that has been run up to the end of its frames, so that any number of questions can follow it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, GenerationConfig
from transformers.utils import ModelOutput

from ..processing.cancelling import check_cancelled
from ..processing.processing_cambrian_p import CambrianPProcessor
from ..processing.prompts import Prompt
from .answers import Answer, AnswerWriter, OnText
from .encoding import Model, VisualFeatures

QUESTIONS_AT_ONCE = 32
TOKENS_AT_ONCE = 1024  # of their prompts. The mask that keeps them apart grows with the square of this
# Settings that `generate()` applies outside the choice of a token, so that they would have no effect here.
_NOT_SAMPLING = ("num_return_sequences", "stop_strings", "max_time", "max_length", "return_dict_in_generate")


class VideoPrefix:
    """Owns its KV cache and positions, so several can share one model."""

    def __init__(self, model: Model, processor: CambrianPProcessor) -> None:
        self.model, self.tokenizer = model, processor.tokenizer
        self.cache = DynamicCache(config=model.config)
        self.next_position = 0

    def __len__(self) -> int:
        return int(self.cache.get_seq_length())

    def num_bytes(self) -> int:
        """Of the KV cache and any recurrent states."""
        return _tensor_bytes([vars(layer) for layer in self.cache.layers])

    @torch.inference_mode()
    def extend(self, prompt: Prompt, visuals: Sequence[VisualFeatures]) -> Tensor | None:
        """Run the prompt's tokens that are not cached yet, up to the end of its media. `visuals` are their features.

        Returns the states at their camera tokens, if they have any.
        """
        new, device = slice(len(self), prompt.media_end), self.model.device
        input_ids, types = (torch.from_numpy(x[None, new]).to(device) for x in (prompt.input_ids, prompt.token_types))
        grids = [visual.grid for visual in visuals if visual.grid is not None]
        positions = self.model.positions(types, None, torch.cat(grids) if grids else None) + self.next_position
        with ExitStack() as on_failure:  # an interrupted pass would leave some layers' caches ahead of the others
            on_failure.callback(self._checkpoint())
            features, no_logits = torch.cat([visual.features for visual in visuals]), torch.zeros(0, dtype=torch.long)
            output = self._run(input_ids, positions, no_logits, mm_token_type_ids=types, visual_features=features)
            on_failure.pop_all()
        self.next_position = int(positions.max()) + 1
        return output.camera_states

    @torch.inference_mode()
    def answer(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        on_text: OnText | None = None,
        stop: Sequence[str] = (),
        **sampling: Any,
    ) -> list[Answer]:
        """Continue each prompt, which must start with this prefix, on its own. The prefix is left as it was.

        `sampling` takes `generate()`'s settings for choosing a token, such as `do_sample` and `temperature`.
        """
        config, unknown = self.model._prepare_generation_config(None, **{"do_sample": False} | sampling)
        unusable = [*unknown, *(key for key in _NOT_SAMPLING if key in sampling)]
        if config.num_beams > 1:
            unusable.append("num_beams")
        if unusable:
            raise ValueError(f"{', '.join(unusable)} cannot be used here; call model.generate() instead.")
        self.model._prepare_special_tokens(config, True, device=self.model.device)
        # Questions share a sequence only where a custom mask keeps them apart, and FlashAttention takes none.
        takes_mask = self.model.backbone.has_plain_attention and "flash" not in self.model.config._attn_implementation
        group_size = QUESTIONS_AT_ONCE if takes_mask else 1
        writers = [AnswerWriter(self.tokenizer, on_text and partial(on_text, n), stop) for n in range(len(prompts))]
        waiting = iter(writers)
        for group in _groups([torch.from_numpy(prompt.input_ids[len(self) :]) for prompt in prompts], group_size):
            with self._rewound():
                self._decode(group, [next(waiting) for _ in group], max_new_tokens, config)
        return [writer.finish(max_new_tokens) for writer in writers]

    @torch.inference_mode()
    def next_logits(self, prompt: Prompt) -> Tensor:
        """The logits `(vocabulary,)` of the token after `prompt`. The prefix is left as it was."""
        tokens = torch.from_numpy(prompt.input_ids[None, len(self) :]).to(self.model.device)
        positions = self.next_position + torch.arange(tokens.shape[1], device=tokens.device)[None]
        with self._rewound():
            return self._run(tokens, positions, logits_to_keep=1).logits[0, -1]

    def _run(self, input_ids: Tensor, positions: Tensor, logits_to_keep: int | Tensor, **inputs: Any) -> ModelOutput:
        check_cancelled()
        inputs |= {"position_ids": positions, "logits_to_keep": logits_to_keep}
        return self.model(input_ids, cache=self.cache, use_cache=True, output_poses=False, **inputs)

    @contextmanager
    def _rewound(self) -> Iterator[None]:
        restore = self._checkpoint()
        try:
            yield
        finally:
            restore()

    def _checkpoint(self) -> Callable[[], None]:
        """Returns a function that takes the cache back to how it is now."""
        if self.model.backbone.has_plain_attention:
            return partial(self._crop, len(self))
        # A recurrent state is overwritten, and a sliding window forgets, so those layers have to be copied. The others
        # only ever get new tensors, and the old ones can be kept.
        layers = [copy.copy(one) if type(one) is DynamicLayer else copy.deepcopy(one) for one in self.cache.layers]
        return partial(setattr, self.cache, "layers", layers)

    def _crop(self, length: int) -> None:
        for layer in self.cache.layers:
            if excess := layer.get_seq_length() - length:
                layer.crop(-excess)

    def _decode(
        self, endings: Sequence[Tensor], writers: list[AnswerWriter], max_new_tokens: int, config: GenerationConfig
    ) -> None:
        """`endings` are the prompts' tokens after the prefix. They are decoded together in one sequence, so that the
        prefix's KV cache is not copied. Each token belongs to one question, its owner, and sees no other's tokens.
        """
        model, device = self.model, self.model.device
        processors = model._get_logits_processor(config, 1, device=device, model_kwargs={})
        stops = set() if config._eos_token_tensor is None else set(config._eos_token_tensor.tolist())
        lengths = torch.tensor([len(ending) for ending in endings], device=device)
        active = torch.arange(len(endings), device=device)

        tokens, owners = torch.cat(list(endings)).to(device), active.repeat_interleave(lengths)
        offsets = torch.cat([torch.arange(len(ending), device=device) for ending in endings])
        last = lengths.cumsum(0) - 1
        key_owners = torch.full((len(self),), -1, device=device)  # the prefix belongs to all
        generated = torch.zeros(len(endings), 1, dtype=torch.long, device=device)  # one column stands for the prompt
        for step in range(max_new_tokens):
            key_owners = torch.cat([key_owners, owners])
            mask = None
            if len(endings) > 1:
                visible = ((key_owners == owners[:, None]) | (key_owners < 0)).tril(len(key_owners) - len(owners))
                mask = torch.where(visible, 0.0, torch.finfo(model.dtype).min).to(model.dtype)[None, None]
            logits = self._run(tokens[None], (self.next_position + offsets)[None], last, attention_mask=mask).logits[0]
            scores = processors(generated, logits.to(device, torch.float32))
            chosen = torch.multinomial(scores.softmax(-1), 1)[:, 0] if config.do_sample else scores.argmax(-1)

            unfinished = []
            for row, (question, token) in enumerate(zip(active.tolist(), chosen.tolist(), strict=True)):
                if token not in stops:
                    writers[question].add(token)
                if token not in stops and not writers[question].has_stopped:
                    unfinished.append(row)
            if not unfinished:
                break
            generated = torch.cat([generated, chosen[:, None]], 1)[unfinished]
            tokens, active = chosen[unfinished], active[unfinished]
            owners, offsets, last = active, lengths[active] + step, torch.arange(len(unfinished), device=device)


def _tensor_bytes(value: object) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_tensor_bytes, value.values() if isinstance(value, dict) else value))
    return value.untyped_storage().nbytes() if isinstance(value, Tensor) else 0


def _groups(endings: Sequence[Tensor], most: int) -> Iterator[list[Tensor]]:
    group: list[Tensor] = []
    for ending in endings:
        if group and (len(group) == most or sum(map(len, group)) + len(ending) > TOKENS_AT_ONCE):
            yield group
            group = []
        group.append(ending)
    if group:
        yield group
