"""Tokenizers with a family's own splitting rule and special tokens."""

import json
from dataclasses import dataclass, field

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.zoo.texts import CORPUS, PROSE
from tests.zoo.tokenizer_builders import CONTRACTIONS, SPACES
from tests.zoo.tokenizer_files import write_expected_ids

VOCAB, GEMMA_VOCAB = 320, 384

LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPLITS = {
    "qwen2": [rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"],
    "qwen35": [rf"{CONTRACTIONS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"],
    "llama3": [rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"],
    "tekken": [rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"],
    "o200k": [
        rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?|\p{{N}}{{1,3}}"
        rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
    ],
    "deepseek": [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"


@dataclass
class Vocabulary:
    """Special tokens come first or last, as in the family; the embedding has a few rows that no token uses."""

    split: str
    specials: list
    bos: str | None
    eos: str
    first: bool = False
    adds_bos: bool = False
    tokenizer_class: str = "PreTrainedTokenizerFast"
    beyond: list = field(default_factory=list)

    def __post_init__(self):
        self.tokenizer = self.gemma() if self.split == "gemma" else self.byte_level()
        if self.adds_bos:
            self.tokenizer.post_processor = processors.TemplateProcessing(
                single=f"{self.bos} $A",
                pair=f"{self.bos} $A {self.bos} $B",
                special_tokens=[(self.bos, self[self.bos])],
            )

    def __getitem__(self, token):
        return self.tokenizer.token_to_id(token)

    def byte_level(self):
        tokenizer = Tokenizer(models.BPE())
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[self.split]]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [*splits, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
        )
        tokenizer.decoder = decoders.ByteLevel()
        if self.split.startswith("qwen"):
            tokenizer.normalizer = normalizers.NFC()
        size = VOCAB - (0 if self.beyond else 4) - (0 if self.first else len(self.specials))
        tokenizer.train_from_iterator(
            CORPUS,
            trainers.BpeTrainer(
                vocab_size=size,
                initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
                show_progress=False,
                special_tokens=self.specials if self.first else [],
            ),
        )
        tokenizer.add_special_tokens(self.specials + self.beyond)
        return tokenizer

    def gemma(self):
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
        tokenizer.train_from_iterator(
            [PROSE + "\n"],
            trainers.BpeTrainer(
                vocab_size=GEMMA_VOCAB,
                show_progress=False,
                special_tokens=self.specials + [f"<0x{b:02X}>" for b in range(256)],
            ),
        )
        trained = json.loads(tokenizer.to_str())["model"]
        tokenizer = Tokenizer(
            models.BPE(
                trained["vocab"],
                [tuple(pair) for pair in trained["merges"]],
                unk_token="<unk>",
                fuse_unk=True,
                byte_fallback=True,
            )
        )
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        tokenizer.add_special_tokens(self.specials)
        return tokenizer

    def ordinary(self):
        return sorted(set(self.tokenizer.get_vocab().values()) - set(self.tokenizer.get_added_tokens_decoder()))

    def ids(self):
        return {"bos_token_id": self[self.bos or self.specials[0]], "eos_token_id": self[self.eos]}

    def save(self, folder):
        self.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        added = {
            str(i): {
                "content": token.content,
                "lstrip": False,
                "normalized": False,
                "rstrip": False,
                "single_word": False,
                "special": True,
            }
            for i, token in sorted(self.tokenizer.get_added_tokens_decoder().items())
        }
        config = {
            "tokenizer_class": self.tokenizer_class,
            "bos_token": self.bos,
            "eos_token": self.eos,
            "add_bos_token": self.adds_bos,
            "added_tokens_decoder": added,
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(config, ensure_ascii=False) + "\n")
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        write_expected_ids(folder)


def qwen_vocabulary(split):
    specials = [
        "<|endoftext|>",
        "<|im_start|>",
        "<|im_end|>",
        "<|vision_start|>",
        "<|vision_end|>",
        "<|image_pad|>",
        "<|video_pad|>",
    ]
    return Vocabulary(split, specials, None, "<|im_end|>", tokenizer_class="Qwen2Tokenizer")


def llama3_vocabulary(**more):
    specials = ["<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    return Vocabulary("llama3", specials, "<|begin_of_text|>", "<|eot_id|>", adds_bos=True, **more)
