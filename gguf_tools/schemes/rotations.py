"""Quantizers rotate weights to spread their outliers. Unless other weights undo that, the runtime has to."""

from gguf_tools.schemes.foreign import CONVERT_THE_ORIGINAL
from gguf_tools.storage import Settings

# GPTQModel's, and AutoRound's.
KEYS = ("rotation", "rotation_config", "rotation_configs", "spinquant_config", "hadamard_config")
INSIDE_THE_WEIGHTS = ("weight_input", "weight_output")
WHY = "llama.cpp cannot apply such rotations while it runs"


def refuse_run_time_rotations(settings: Settings) -> None:
    overrides = *settings.section("dynamic").objects(), *settings.section("extra_config").objects()
    for place in settings, settings.section("meta"), *overrides:
        for key in filter(place.values.get, KEYS):
            raise place.unsupported(key, WHY, CONVERT_THE_ORIGINAL)

    transforms = settings.section("transform_config")
    steps = [group.sections("apply") for group in transforms.section("config_groups").objects()]
    is_fused = all(each and all(step.values.get("location") in INSIDE_THE_WEIGHTS for step in each) for each in steps)
    if not is_fused or set(transforms) - {"config_groups"}:
        raise settings.unsupported("transform_config", WHY, CONVERT_THE_ORIGINAL)
