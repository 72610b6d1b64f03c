"""Heads that turn a text into scores, as a reranker's does."""

from dataclasses import dataclass

import numpy as np
from gguf import PoolingType

from gguf_tools.architectures.decoder import Frame
from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.pooling import names_a_classifier
from gguf_tools.architectures.scope import Slots
from gguf_tools.weights import Weight, concatenate, constant

MOST_LABELS = 1 << 16
# Qwen3-Reranker answers this prompt with "yes" or "no", which have these ids in Qwen's vocabulary.
RERANKER, YES, NO = "qwen3-reranker", 9693, 2152
PROMPT_KEY = "tokenizer.chat_template.rerank"
PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web '
    "search query, retrieve relevant passages that answer the query\n<Query>: {query}\n<Document>: {document}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


def classifies(net: Network, module: str) -> bool:
    """sentence-transformers loads a model without its head if it pools."""
    if net.source.ledger.modules.pooling:
        net.source.drop(f"{module}.", "a classifier, which the embedder does not use")
        return False
    return names_a_classifier(net.config) or net.source.scope(module).holds_any()


def labels(net: Network) -> list[str]:
    config = net.config
    named = config.section("id2label")
    count = len(named.values) or config.integer("num_labels", 2, most=MOST_LABELS)
    names = [named.text(str(index), f"LABEL_{index}") for index in range(count)]
    if count > 1:
        net.source.warn(f"The classifier has {count} labels, and llama-server ranks by the first, {names[0][:80]}.")
    return names


def rank_by(net: Network, names: list[str]) -> None:
    net.keys |= {"pooling_type": int(PoolingType.RANK), "classifier.output_labels": names}


@dataclass(frozen=True)
class ScoringFrame(Frame):
    """Of a decoder whose last token llama.cpp can score. It gives the softmax of the scores."""

    def ends(self, net: Network) -> Slots:
        slots = dict(super().ends(net))
        is_named = RERANKER in net.source.ledger.folder.name.lower() and net.vocabulary > YES
        if classifies(net, "score"):
            names = labels(net)
            slots |= _scores(net, names, net.source.take("score.weight", len(names), net.width), is_named)
        elif verdicts := _verdicts(net, is_named):
            head = slots.pop("output.weight", slots["token_embd.weight"])
            rows = concatenate(head.rows(range(token, token + 1)) for token in verdicts)
            slots |= _scores(net, ["yes", "no"][: len(verdicts)], rows, verdicts == [YES, NO])
        return iter(slots.items())


def _verdicts(net: Network, is_named: bool) -> list[int]:
    """The tokens for "yes" and perhaps "no", if the language model is a reranker."""
    modules = net.source.ledger.modules
    if tokens := modules.scored_tokens:
        keys = ["true_token_id", "false_token_id"] if "false_token_id" in tokens else ["true_token_id"]
        return [tokens.integer(key, least=0, most=net.vocabulary - 1) for key in keys]
    if is_named and not modules.pooling:
        net.source.warn(
            "By its name it is a reranker, so the file scores texts. For one that chats, rename the folder."
        )
        return [YES, NO]
    return []


def _scores(net: Network, names: list[str], rows: Weight, has_usual_prompt: bool) -> Slots:
    if len(names) == 1:  # the softmax of one score is always 1, and beside a zero it is that score's sigmoid
        names, rows = [*names, "no"], concatenate([rows, constant(rows.name, np.zeros((1, net.width), np.float32))])
    rank_by(net, names)
    if has_usual_prompt:
        net.metadata[PROMPT_KEY] = PROMPT
    else:
        net.source.warn(
            "The file has no prompt for reranking, so llama-server joins the query and the document as they are. "
            "If the model learned a prompt, put its parts around them yourself."
        )
    yield "cls.output.weight", rows
