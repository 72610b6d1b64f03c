"""Prints, for each slot and layer of a small model, the KL divergence that a relative squared error of 1 would cause.

These are the figures behind gguf_tools/planning/sensitivity.py. To second order, an error e in one weight costs F e²/2,
where F is the mean squared gradient for tokens that the model draws itself. Needs the dev extra.
"""

import argparse
import re
from collections import defaultdict
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

LENGTH, SCORED = 192, 96  # tokens of each sequence
BLOCK = 32  # of weights that share a scale, and so the size of their errors


def fisher_information(model, matrices, sequences):
    sums = {name: torch.zeros_like(module.weight) for name, module in matrices.items()}
    for ids in sequences:
        logits = model(ids[None], logits_to_keep=SCORED).logits[0]
        drawn = torch.multinomial(logits.detach().softmax(-1), 1)[:, 0]
        model.zero_grad()
        torch.nn.functional.cross_entropy(logits, drawn, reduction="sum").backward()
        for name, module in matrices.items():
            sums[name] += module.weight.grad.square() / (len(sequences) * SCORED)
    return sums


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("--sequences", type=int, default=8)
    options = parser.parse_args()

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight.detach().clone())  # measured apart from a tied embedding
    ids = AutoTokenizer.from_pretrained(options.model)(" ".join(options.text.read_text("utf-8").split())).input_ids
    sequences = torch.tensor(ids[: len(ids) // LENGTH * LENGTH]).reshape(-1, LENGTH)[: options.sequences]
    kinds = torch.nn.Linear, torch.nn.Embedding, Conv1D
    matrices = {name: module for name, module in model.named_modules() if isinstance(module, kinds)}

    by_slot = defaultdict(list)
    for name, information in fisher_information(model, matrices, sequences).items():
        both = torch.stack([information, matrices[name].weight.detach().square()])
        blocks = (both.mT if isinstance(matrices[name], Conv1D) else both).reshape(2, -1, BLOCK).sum(-1)
        by_slot[re.sub(r".*\.\d+\.", "", name)].append(float(blocks[0] @ blocks[1]) / BLOCK / 2)
    for slot, layers in by_slot.items():
        print(f"{slot}: {sum(layers):.2f} in all;", *(f"{each:.3f}" for each in layers))


if __name__ == "__main__":
    main()
