"""Which tokens begin a text, end it, and stop generation."""

from gguf_tools.errors import SourceError
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.tokenizer.vocabulary import Vocabulary

KEYS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator"}  # llama.cpp's spelling

# Every supported build stops at these, whatever the keys say.
KNOWN_STOPS = {
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|return|>", "<|call|>"),
    *("<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>", "[EOS]", "[EOT]"),
}
# It does at these too, unless the vocabulary also has the second token.
USUAL_STOPS = {"<|end|>": "<|call|>", "</s>": "<|tool_response>"}


class Specials:
    def __init__(self, vocabulary: Vocabulary, size: int, settings: Settings, configs: list[Settings]) -> None:
        """`settings` is the tokenizer's config, and `configs` are the generation config and the model's."""
        self.vocabulary, self.size, self.settings, self.configs = vocabulary, size, settings, configs

    def metadata(self) -> Metadata:
        ids = {role: number for role in KEYS if (number := self._find(role)) is not None}
        flags = self._read_frame(ids)
        stops = list(dict.fromkeys(number for config in self.configs for number in _ids(config, "eos_token_id")))
        for number in [*stops, *(ids[role] for role in ("bos", "eos") if role in ids)]:
            self._check_in_table(number)

        if "eos" not in ids:
            self.vocabulary.warnings.append(
                "The model names no end token. Pass --set eos_token_id=ID so that it can stop."
            )
        elif self.vocabulary.model == "gpt2":
            ids.setdefault("bos", ids["eos"])  # or llama.cpp would take token 11
        keys = {KEYS[role]: number for role, number in ids.items() if number < self.size}
        keys |= self._place_stops([number for number in stops if number != ids.get("eos")])
        return {f"tokenizer.ggml.{key}_token_id": number for key, number in keys.items()} | flags

    def _find(self, role: str) -> int | None:
        key = f"{role}_token"
        named = self.settings.values.get(key) or (self.vocabulary.unknown if role == "unk" else None)
        text = named.get("content") if isinstance(named, dict) else named
        if isinstance(text, str) and text in self.vocabulary.tokens:
            return self.vocabulary.tokens.index(text)
        return next((number for config in self.configs for number in _ids(config, f"{key}_id")), None)

    def _read_frame(self, ids: dict[str, int]) -> Metadata:
        """Whether llama.cpp adds BOS and EOS to a text. What the tokenizer really adds overrules their names."""
        if self.vocabulary.frame is None:
            # SentencePiece's own file says nothing, and transformers then adds BOS.
            usual = {"bos": self.vocabulary.file == "tokenizer.model", "eos": False}
            adds = {role: self.settings.flag(f"add_{role}_token", usual[role]) and role in ids for role in usual}
        else:
            adds = {}
            for role, added in zip(("bos", "eos"), self.vocabulary.frame, strict=True):
                adds[role] = (
                    len(added) == 1 and added[0] >= 0 and (role == "bos" or added[0] == ids.get("eos", added[0]))
                )
                if adds[role]:
                    ids[role] = added[0]
                elif added:
                    self.vocabulary.warnings.append(
                        f"The tokenizer adds the ids {added} to every text; llama.cpp will not."
                    )
        return {f"tokenizer.ggml.add_{role}_token": value for role, value in adds.items()}

    def _place_stops(self, stops: list[int]) -> dict[str, int]:
        """Besides EOS, GGUF has two keys for tokens that stop generation."""
        unknown = [number for number in stops if not self._stops_by_itself(number)]
        for number in unknown[2:]:
            self.vocabulary.warnings.append(
                f"Generation will not stop at {self._describe(number)}: GGUF has room for three end tokens. "
                "Give it to your runtime as a stop word."
            )
        return dict(zip(("eot", "eom"), unknown, strict=False))

    def _stops_by_itself(self, number: int) -> bool:
        tokens = self.vocabulary.tokens
        text = tokens[number] if number < len(tokens) else None
        if text in USUAL_STOPS:
            return USUAL_STOPS[text] not in tokens
        return text in KNOWN_STOPS

    def _check_in_table(self, number: int) -> None:
        if number >= self.size:
            raise SourceError(
                f"{self.vocabulary.file}: {self._describe(number)} begins or ends texts, but the embedding has "
                f"{self.size:,} rows. Resize it, or pass --tokenizer DIR with the one that the model learned."
            )

    def _describe(self, number: int) -> str:
        tokens = self.vocabulary.tokens
        return (
            f"the token {tokens[number]} (id {number})"
            if number < len(tokens) and tokens[number]
            else f"the id {number}"
        )


def _ids(config: Settings, key: str) -> list[int]:
    """One id or a list. Some configs say -1 for none."""
    value = config.values.get(key)
    return [number for number in ([value] if type(value) is int else config.list_of(key, int)) if number >= 0]
