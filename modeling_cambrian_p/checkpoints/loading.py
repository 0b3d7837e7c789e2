"""Loading and saving: our folders, the authors', stock models' and LoRA adapters, all through one strict path."""

import json
import re
from pathlib import Path
from typing import Any

from accelerate import dispatch_model
from transformers import PreTrainedConfig, PreTrainedModel

from ..backbones import STOCK_BACKBONES
from ..configuration_cambrian_p import CambrianPConfig
from .adapters import apply_adapter, has_unmerged_adapter
from .configs import adapter_base, fetching, hub_kwargs, load_config, stored_config
from .released import KEY_MAPPING, RELEASED_TYPES, apply_measures, how_to_override, measure, released_settings
from .remote_code import RemoteCodeMixin

_HEAD_TENSOR = re.compile("pose_head|camera_tokens|rec_head")
_MODEL_CLASS = "modeling_cambrian_p.CambrianPForConditionalGeneration"
AUTO_MAP = {
    "AutoConfig": "configuration_cambrian_p.CambrianPConfig",
    "AutoModel": _MODEL_CLASS,
    "AutoModelForImageTextToText": _MODEL_CLASS,
}


def _move_fields(kwargs: dict[str, Any], config: CambrianPConfig) -> None:
    """Set the configuration's fields that `kwargs` name. Upstream would pass them on to the model's constructor."""
    for key in CambrianPConfig.__annotations__.keys() & kwargs.keys():
        setattr(config, key, kwargs.pop(key))


class CheckpointMixin(RemoteCodeMixin):
    config: CambrianPConfig

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path, *args: Any, **kwargs: Any) -> PreTrainedModel:
        """Load a checkpoint of ours, the authors' or a stock model's. A missing or unexpected tensor is an error."""
        name, hub = pretrained_model_name_or_path, hub_kwargs(kwargs)
        # On a GPU, upstream would fetch kernels from the Hub even for a local folder, and fail behind a firewall.
        kwargs.setdefault("use_kernels", "kernel_config" in kwargs)
        stored = stored_config(name, **hub)
        kind = stored["model_type"]
        if kind == CambrianPConfig.model_type and (base := adapter_base(name, **hub)):
            return cls._from_adapter(name, *base, **kwargs)
        overrides = {key: kwargs.pop(key) for key in released_settings(kwargs)}
        if (overrides or kind != CambrianPConfig.model_type) and not isinstance(kwargs.get("config"), PreTrainedConfig):
            kwargs["config"] = load_config(name, **hub, **overrides)
            _move_fields(kwargs, kwargs["config"])
        if kind != CambrianPConfig.model_type:
            kwargs["key_mapping"] = KEY_MAPPING if kind in RELEASED_TYPES else STOCK_BACKBONES[kind].key_mapping
        if kind in RELEASED_TYPES:
            apply_measures(kwargs["config"], measure(name, **hub))

        wants_report = kwargs.pop("output_loading_info", False)
        model, report = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)  # type: ignore[misc]
        unexpected = report["unexpected_keys"]
        if kind in RELEASED_TYPES and stored.get("load_rec_model") and not model.config.has_pose_head:  # overridden
            unexpected = [key for key in unexpected if not _HEAD_TENSOR.search(key)]
        for problem, keys in (("lacks", report["missing_keys"]), ("has unexpected", unexpected)):
            if keys:
                names = ", ".join(sorted(keys)[:4]) + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")
                fix = "download it again or choose another revision"
                if kind in RELEASED_TYPES and _HEAD_TENSOR.search(names):
                    names += " (model.rec_head.* in the authors' files)"
                    fix += f", or {how_to_override('load_rec_model', not model.config.has_pose_head)}"
                raise ValueError(f"{name} {problem} tensors: {names}. It does not match its config.json; {fix}.")
        return (model, report) if wants_report else model

    @classmethod
    def from_backbone(cls, name_or_path: str | Path, **kwargs: Any) -> PreTrainedModel:
        """Add camera tokens and a new head to a stock model or to Cambrian-S. An existing head is kept.

        Fields of `CambrianPConfig` may be given beside `from_pretrained`'s arguments.
        """
        config = load_config(name_or_path, **kwargs)
        config.has_pose_head, auxiliaries = True, (config.has_depth_head, config.has_motion_probe)
        _move_fields(kwargs, config)
        # The weights of an untrained head may be missing. New auxiliary heads are, so load as if it were untrained.
        trained = config.pose_head_trained
        config.pose_head_trained &= (config.has_depth_head, config.has_motion_probe) == auxiliaries
        model = cls.from_pretrained(name_or_path, config=config, **kwargs)
        model.config.pose_head_trained = trained
        return model

    @classmethod
    def _from_adapter(cls, name: str | Path, base: str, base_revision: str, **kwargs: Any) -> PreTrainedModel:
        hub = hub_kwargs(kwargs)
        config = kwargs.pop("config", None) or load_config(name, **kwargs)
        _move_fields(kwargs, config)
        trained, config.pose_head_trained = config.pose_head_trained, False  # the head is in the adapter's file
        wants_report = kwargs.pop("output_loading_info", False)
        for key in ("adapter_kwargs", "revision", "subfolder"):
            kwargs.pop(key, None)
        kwargs |= {"config": config, "revision": base_revision, "output_loading_info": True}
        with fetching(base, f" as base_model_name_or_path in {name}/adapter_config.json"):
            model, report = cls.from_pretrained(base, **kwargs)
        if any(weight.is_meta for weight in model.parameters()):  # offloaded, where an adapter cannot reach them
            device_map = model.hf_device_map
            del model
            model = apply_adapter(cls.from_pretrained(base, **kwargs | {"device_map": "cpu"})[0], name, base, **hub)
            dispatch_model(model, device_map, offload_dir=kwargs.get("offload_folder"), skip_keys=["cache"])
        else:
            model = apply_adapter(model, name, base, **hub)
        model.config.pose_head_trained = trained
        model.name_or_path = model.config.name_or_path = str(name)
        return (model, report) if wants_report else model

    def save_config(self, folder: str | Path, adapter_only: bool = False) -> None:
        """Write the configuration, and the code that `trust_remote_code=True` needs where we are not installed."""
        self.config.auto_map = dict(AUTO_MAP)
        self.config.vlm_config.name_or_path = ""  # it can be a path of this machine, and would be written
        self.save_code(folder)
        self.config.save_pretrained(folder)
        if adapter_only:  # the base model's files hold the weights, and say how they are stored
            config = json.loads(Path(folder, "config.json").read_bytes())
            config.pop("quantization_config", None)
            Path(folder, "config.json").write_text(json.dumps(config, indent=2) + "\n")

    def save_pretrained(self, save_directory: str | Path, is_main_process: bool = True, **kwargs: Any) -> None:
        if has_unmerged_adapter(self):
            raise ValueError("An adapter on quantised weights is for running only; save one loaded without quantize.")
        # By default tensors would go back to the names of the files that they came from, or of an older format.
        kwargs["save_original_format"] = False
        if is_main_process:
            self.save_config(save_directory)
        super().save_pretrained(save_directory, is_main_process=is_main_process, **kwargs)  # type: ignore[misc]
