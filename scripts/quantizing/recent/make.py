"""Runs a recipe on a family, checks what it stored, and adds the answers."""

import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

from scripts.quantizing.recent.decoding import decoded_copy, fuse_experts
from scripts.quantizing.recent.reference import clear_tokens, faint_slots, logits, nmse
from scripts.quantizing.recent.stored import Stored, read, write
from scripts.quantizing.recent.weights import Dice


def make(folder, family, recipe, seed=1, shards=None):
    with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
        scratch = Path(temporary)
        torch.manual_seed(seed)
        original = family.build(seed)
        original.save_pretrained(scratch / "saved")
        tensors = read(scratch / "saved").tensors
        if family.experts_fused:
            fuse_experts(tensors)
        tensors |= family.extras(tensors, Dice(seed + 1000)) if family.extras else {}
        tensors = {name: t if re.search(family.float32, name) else t.bfloat16() for name, t in tensors.items()}
        write(Stored(tensors, family.config), scratch / "source")
        family.vocabulary.save(scratch / "source")

        stored = recipe(family, scratch / "source", scratch / "made")
        shutil.rmtree(folder, ignore_errors=True)
        write(stored, folder, shards)
        family.vocabulary.save(folder)

        model = decoded_copy(family, read(folder), scratch / "decoded")
        before = original.state_dict()
        worst = max((nmse(t, before[name]), name) for name, t in model.state_dict().items() if t.ndim and t.any())
        assert worst[0] < 0.08 or getattr(recipe, "changes_weights", False), f"decoded far from the original: {worst}"
        tokens = clear_tokens(model, family, seed)
        np.savez(folder / "reference.npz", tokens=tokens.numpy().astype(np.int32), logits=logits(model, tokens).numpy())
        print(f"{folder.name}: worst weight NMSE {worst[0]:.1e}, faint {faint_slots(model, tokens)}", flush=True)
