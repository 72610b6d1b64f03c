"""Small tokenizers, trained by their own libraries, each beside a blank model."""

import io

import sentencepiece
import tokenizers
from tokenizers import pre_tokenizers

from gguf_tools.tokenizer import rules
from tests.support.runtimes import RUNTIMES
from tests.support.stand_ins import add_blank_model
from tests.support.texts import AWKWARD

BUILDS = {"b8819": "0.3.21", "b9222": "b9222", "latest": "0.3.38"}
# The steps that published pipelines have in place of these patterns.
STEPS = {
    rules.BYTES: pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    rules.DIGIT: pre_tokenizers.Digits(individual_digits=True),
    rules.DIGITS: pre_tokenizers.Digits(individual_digits=False),
    rules.PUNCTUATION: pre_tokenizers.Punctuation("isolated"),
    f"{rules.PUNCTUATION}+": pre_tokenizers.Punctuation("contiguous"),
}


def runtimes_from(oldest_build):
    names = list(BUILDS.values())[list(BUILDS).index(oldest_build) :]
    return [RUNTIMES[name] for name in names if name in RUNTIMES]


def split(pattern):
    behavior = "merged_with_next" if pattern.startswith(rules.BEFORE) else "isolated"
    return pre_tokenizers.Split(tokenizers.Regex(pattern.removeprefix(rules.BEFORE)), behavior)


def pipeline(patterns):
    patterns = patterns if rules.BYTES in patterns else (*patterns, rules.BYTES)
    return pre_tokenizers.Sequence([STEPS.get(pattern) or split(pattern) for pattern in patterns])


def save(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return add_blank_model(folder, tokenizer.get_vocab_size())


def train_bytes(folder, patterns, texts=AWKWARD, ignore_merges=False):
    """Until each piece is one token, so that a split in another place shows in the ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pipeline(patterns)
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return save(tokenizer, folder)


def train_sentencepiece(folder, spare_rows=0, **settings):
    """Its normalizer is a small one, as the usual one takes seconds to compile."""
    model, replacements = io.BytesIO(), folder / "replacements.tsv"
    replacements.write_text("A\t20\n9\t20\nFB01\t66 69\nFF21\t41\n65 301\tE9\n")
    if "normalization_rule_name" not in settings:
        settings["normalization_rule_tsv"] = replacements
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(AWKWARD),
        model_writer=model,
        **{"vocab_size": 900, "hard_vocab_limit": False, "character_coverage": 1, "num_threads": 1} | settings,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    library = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    add_blank_model(folder, len(library) + spare_rows)
    return library
