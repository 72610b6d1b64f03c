"""What transcribe.cpp expects of Whisper's vocabulary."""

from gguf import TokenType

from gguf_tools.errors import SourceError, some_of
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.tokenizer.vocabulary import Vocabulary

PRE = "gpt2"  # not llama.cpp's spelling
END = "<|endoftext|>"
ROLES = {
    "tokenizer.ggml.bos": END,
    "tokenizer.ggml.eos": END,
    "tokenizer.ggml.padding": END,
    "stt.whisper.decoder_start": "<|startoftranscript|>",
    "stt.whisper.sot": "<|startoftranscript|>",
    "stt.whisper.transcribe": "<|transcribe|>",
    "stt.whisper.translate": "<|translate|>",
    "stt.whisper.prev_sot": "<|startofprev|>",
    "stt.whisper.no_timestamps": "<|notimestamps|>",
}


def special_keys(vocabulary: Vocabulary, size: int, generation: Settings) -> Metadata:
    """Also gives the tokens their types."""
    ids = {text: number for number, text in enumerate(vocabulary.tokens[:size])}
    needed = dict.fromkeys([*ROLES.values(), *generation.section("lang_to_id")])
    if missing := [text for text in needed if text not in ids]:
        raise SourceError(
            f"{vocabulary.file}: lacks {some_of(missing)}, which Whisper needs. "
            "Pass --tokenizer DIR with the tokenizer that the model learned."
        )
    # The timestamps follow these, and count as ordinary tokens.
    controls = range(ids[END], ids["<|notimestamps|>"] + 1)
    for number in vocabulary.types.keys() | controls:
        vocabulary.types[number] = TokenType.CONTROL if number in controls else TokenType.NORMAL
    return {"tokenizer.ggml.add_bos_token": False} | {f"{role}_token_id": ids[text] for role, text in ROLES.items()}
