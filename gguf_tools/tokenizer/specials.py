"""Which tokens begin a text, end it, and stop generation."""

from gguf_tools.errors import SourceError
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.tokenizer.vocabulary import Vocabulary

KEYS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator"}  # llama.cpp's spelling

# Every supported build stops at these, whatever the keys say.
KNOWN_STOPS = {
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|return|>", "<|call|>"),
    *("<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>", "[EOS]", "[EOT]", "<|end|>", "</s>"),
}
# But never at these, if the vocabulary also has all of one of their sets.
OVERRULED = {
    "<|end|>": ({"<|return|>", "<|call|>"}, {"<|calls|>", "<|flush|>"}),
    "</s>": ({"<|tool_response>"}, {"<|plamo:eos|>"}, {'<rfl:parameter name="'}),
}
AS_STOP_WORD = "Give it to your runtime as a stop word."
MOST_STOPS = 256


class Specials:
    def __init__(self, vocabulary: Vocabulary, size: int, settings: Settings, configs: list[Settings]) -> None:
        """`settings` is the tokenizer's config, and `configs` are the generation config and the model's."""
        self.vocabulary, self.size, self.settings, self.configs = vocabulary, size, settings, configs

    def metadata(self) -> Metadata:
        ids = {role: number for role in KEYS if (number := self._find(role)) is not None}
        flags = self._read_frame(ids)
        stops = self._find_stops()
        for role in ("bos", "eos"):
            if role in ids and (role == "eos" or flags["tokenizer.ggml.add_bos_token"]):
                self._check_in_table(ids[role])
        ids = {role: number for role, number in ids.items() if number < self.size}

        if "eos" not in ids:
            self.vocabulary.warnings.append(
                "The model names no end token. Pass --set eos_token_id=ID so that it can stop."
            )
        elif self.vocabulary.model == "gpt2":
            ids.setdefault("bos", ids["eos"])  # or llama.cpp would take token 11
        keys = {KEYS[role]: number for role, number in ids.items()}
        keys |= self._place_stops(stops, ids.get("eos"))
        metadata: Metadata = {f"tokenizer.ggml.{key}_token_id": number for key, number in keys.items()}
        all_stops = [number for number in dict.fromkeys([ids.get("eos", self.size), *stops]) if number < self.size]
        for_ollama: Metadata = {"tokenizer.ggml.eos_token_ids": all_stops} if len(all_stops) > 1 else {}
        return metadata | for_ollama | flags

    def _find(self, role: str) -> int | None:
        named = self.settings.values.get(f"{role}_token")
        for text in named.get("content") if isinstance(named, dict) else named, self.vocabulary.roles.get(role):
            if isinstance(text, str) and text in self.vocabulary.tokens:
                return self.vocabulary.tokens.index(text)
        return next((number for config in self.configs for number in _ids(config, f"{role}_token_id")), None)

    def _find_stops(self) -> list[int]:
        """transformers goes by the first config that has any. In the others, an ordinary token is a stale default."""
        first, *others = [ids for config in self.configs if (ids := _ids(config, "eos_token_id"))] or [[]]
        specials = (number for ids in others for number in ids if number in self.vocabulary.types)
        stops = list(dict.fromkeys([*first, *specials, *self.vocabulary.stops]))
        if len(stops) > MOST_STOPS:
            raise self.configs[0].invalid("eos_token_id", f"at most {MOST_STOPS} ids")
        return stops

    def _read_frame(self, ids: dict[str, int]) -> Metadata:
        """Whether llama.cpp adds BOS and EOS to a text. What the tokenizer really adds overrules their names."""
        if self.vocabulary.frame is None:
            usual = {"bos": self.vocabulary.adds_bos, "eos": False}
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
        if adds["eos"]:
            adds["eos"] = False
            self.vocabulary.warnings.append(
                "The tokenizer ends every text with EOS, as for training. The file does not: the model could not go on "
                "from such a prompt."
            )
        return {f"tokenizer.ggml.add_{role}_token": value for role, value in adds.items()}

    def _place_stops(self, stops: list[int], eos: int | None) -> dict[str, int]:
        """Besides EOS, GGUF has two keys for tokens that stop generation."""
        keys: dict[str, int] = {}
        free = ["eot", "eom"]
        for number in stops:
            text = self._text(number)
            if text:
                self._check_in_table(number)
            if number >= self.size:
                self._warn_of_stop(number, "the model has no such token.")
            elif any(others.issubset(self.vocabulary.tokens) for others in OVERRULED.get(text or "", ())):
                self._warn_of_stop(number, f"llama.cpp never does in a vocabulary like this one. {AS_STOP_WORD}")
            elif number == eos or text in KNOWN_STOPS:
                continue
            elif free:
                keys[free.pop(0)] = number
            else:
                self._warn_of_stop(number, f"GGUF has room for three end tokens. {AS_STOP_WORD}")
        return keys

    def _warn_of_stop(self, number: int, why: str) -> None:
        self.vocabulary.warnings.append(f"Generation will not stop at {self._describe(number)}: {why}")

    def _check_in_table(self, number: int) -> None:
        if number >= self.size:
            raise SourceError(
                f"{self.vocabulary.file}: {self._describe(number)} begins or ends texts, but the embedding has "
                f"{self.size:,} rows. Resize it, or pass --tokenizer DIR with the one that the model learned."
            )

    def _text(self, number: int) -> str | None:
        return self.vocabulary.tokens[number] if number < len(self.vocabulary.tokens) else None

    def _describe(self, number: int) -> str:
        return f"the token {text} (id {number})" if (text := self._text(number)) else f"the id {number}"


def suppressed_ids(generation: Settings, key: str, size: int) -> list[int]:
    """The tokens that must not be sampled."""
    return [number for number in _ids(generation, key) if number < size]


def _ids(config: Settings, key: str) -> list[int]:
    """One id or a list. Some configs say -1 for none."""
    value = config.values.get(key)
    return [number for number in ([value] if type(value) is int else config.list_of(key, int)) if number >= 0]
