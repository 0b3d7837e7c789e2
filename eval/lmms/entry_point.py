"""The entry point through which lmms-eval finds `--model cambrian_p`."""

from lmms_eval.models.registry_v2 import ModelManifest

MANIFEST = ModelManifest(model_id="cambrian_p", simple_class_path="cambrian_p.eval.lmms.model.CambrianPForLmms")
