"""The tokens around a text that is embedded or scored. Such a model never generates, so each of them counts."""

from typing import NamedTuple

from gguf_tools.errors import UnsupportedError
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.tokenizer import wordpiece
from gguf_tools.tokenizer.specials import KEYS, Specials
from gguf_tools.tokenizer.splitting import steps_of


class Around(NamedTuple):
    before: list[int]
    after: list[int]
    between: list[int]  # two texts, such as a query and a document


class Framing(Specials):
    def metadata(self) -> Metadata:
        """llama.cpp can write BOS text EOS, and BOS query EOS SEP document EOS, with or without each of the three."""
        roles = KEYS | {"mask": "mask"}
        ids = {role: number for role in roles if (number := self._find(role)) is not None and number < self.size}
        before, after, between = self._around(ids)
        if not after and "eos" in ids and self.settings.flag("add_eos_token", False):  # as transformers 4 does
            after = between = [ids["eos"]]
        is_wordpiece = self.vocabulary.model == wordpiece.ALGORITHM
        counts = (1,) if is_wordpiece else (0, 1)
        if len(before) not in counts or len(after) not in counts or min([*before, *after, *between, 0]) < 0:
            raise UnsupportedError(
                f"{self.vocabulary.file}: puts the ids {before[:9]} before a text and {after[:9]} after it, but "
                f"llama.cpp adds {'exactly' if is_wordpiece else 'at most'} one on each side. If the model has another "
                "tokenizer, pass --tokenizer DIR."
            )
        if is_wordpiece and "unk" not in ids:
            raise UnsupportedError(
                f"{self.vocabulary.file}: has no unknown token. Correct it, or pass --tokenizer DIR."
            )
        # After WordPiece, llama.cpp ends a text with SEP, and each of a pair with EOS.
        separator = between[len(after) :][: not is_wordpiece]
        for role, added in ("bos", before), ("eos", after), ("sep", after if is_wordpiece else separator):
            for number in added:
                self._check_in_table(number)
                ids[role] = number
        if "eos" in ids and self.vocabulary.model == "gpt2":
            ids.setdefault("bos", ids["eos"])  # or llama.cpp would take token 11
        if between != after + separator and self.is_scored:
            self.vocabulary.warn_of_other_ids("between a query and a document")
        keys: Metadata = {f"{roles[role]}_token_id": number for role, number in ids.items()}
        keys |= {"add_bos_token": bool(before), "add_eos_token": bool(after), "add_sep_token": bool(separator)}
        return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}

    @property
    def is_scored(self) -> bool:
        return any("Classification" in name for config in self.configs for name in config.list_of("architectures", str))

    def _around(self, ids: dict[str, int]) -> Around:
        if (processor := self.vocabulary.post_processor) is not None:
            if around := next(filter(None, map(_added_by, steps_of(processor, "processors"))), None):
                return around
        elif (first := self._find("cls")) is not None and "sep" in ids:  # the classes of BERT and of RoBERTa
            return Around([first], [ids["sep"]], [ids["sep"]] * (1 if self.vocabulary.merges is None else 2))
        adds_bos = "bos" in ids and self.settings.flag("add_bos_token", self.vocabulary.adds_bos)
        return Around([ids["bos"]] if adds_bos else [], [], [])


def _added_by(step: Settings) -> Around | None:
    match step.values:
        case {"type": "BertProcessing", "cls": [_, int(first)], "sep": [_, int(last)]}:
            return Around([first], [last], [last])
        case {"type": "RobertaProcessing", "cls": [_, int(first)], "sep": [_, int(last)]}:
            return Around([first], [last], [last, last])
        case {"type": "TemplateProcessing"}:
            single, pair = _runs(step, "single"), _runs(step, "pair")
            after = single[1] if len(single) > 1 else []
            return Around(single[0], after, pair[1] if len(pair) > 2 else after)
    return None


def _runs(template: Settings, form: str) -> list[list[int]]:
    """The ids before, between and after the texts."""
    runs: list[list[int]] = [[]]
    for item in template.sections(form):
        if "Sequence" in item:
            runs.append([])
        else:
            name = item.section("SpecialToken").text("id")
            runs[-1] += template.section("special_tokens").section(name).list_of("ids", int)
    return runs
