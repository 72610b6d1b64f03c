"""A multimodal checkpoint converts its language model. Its other parts are left out, and the user is told."""

from gguf_tools.architectures.scope import Scope

GET_PROJECTOR = "For its projector file, run llama.cpp's convert_hf_to_gguf.py --mmproj on the same folder."


def leave_out_tower(source: Scope, kind: str, *modules: str, has_projector: bool = True) -> None:
    """`kind` is vision or audio. The modules may lie at the top, under `model.`, or misfiled a level deeper."""
    advice = GET_PROJECTOR if has_projector else "llama.cpp cannot run it."
    for module in modules:
        for place in source, source.scope("model"), source.scope("model.language_model"):
            place.drop(f"{module}.", f"the {kind} tower, which is no part of the language model. {advice}")
