"""What llama.cpp expects of Gemma 4's vocabulary."""

from gguf import TokenType

from gguf_tools.tokenizer.vocabulary import Vocabulary

# llama.cpp hides control tokens from its chat parser, which needs these to find thoughts and tool calls.
MARKERS = {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>'}


def adapt(vocabulary: Vocabulary) -> None:
    for marker in MARKERS & vocabulary.added.keys():
        vocabulary.types[vocabulary.added[marker].id] = TokenType.USER_DEFINED
    # This algorithm follows the merges themselves, where scores only come close. It has no prefix space.
    if vocabulary.model == "llama" and vocabulary.merges is not None and not vocabulary.add_space_prefix:
        vocabulary.model = vocabulary.pre = "gemma4"
