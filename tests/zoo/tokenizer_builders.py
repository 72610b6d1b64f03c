"""Tiny trained tokenizers, each with the text pipeline of the family that it stands for.

`TOKENIZERS[name](folder)` writes the tokenizer's files. Every id is below VOCAB_SIZE.
"""

import io

import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.zoo.texts import CORPUS, TEXTS
from tests.zoo.tokenizer_files import VOCAB_SIZE, save, write_json

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def template(before_role, after_role, after_content, start=""):
    """A chat template that wraps each message's role and content in the given markers."""
    message = "{{ " + f"{before_role!r} + m.role + {after_role!r} + m.content + {after_content!r}" + " }}"
    prompt = "{% if add_generation_prompt %}{{ " + repr(f"{before_role}assistant{after_role}") + " }}{% endif %}"
    return start + "{% for m in messages %}" + message + "{% endfor %}" + prompt


def word_pattern(digits):
    return "|".join([CONTRACTIONS, r"[^\r\n\p{L}\p{N}]?\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES])


def split_then_bytes(pattern, behavior="isolated", invert=False):
    split = pre_tokenizers.Split(Regex(pattern), behavior=behavior, invert=invert)
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def byte_level(size, pre_tokenizer, leading=()):
    """Trained on whole words: merges cross digits and punctuation, so a wrong pre-tokenizer changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = split_then_bytes(r"\s*\S+|\s+")
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(leading),
        show_progress=False,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator(CORPUS + TEXTS[3:13], trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def byte_fallback(size, dummy_prefix, **options):
    """Returns a SentencePiece BPE model as bytes, and the same vocabulary as a `tokenizers` object."""
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=proto,
        model_type="bpe",
        vocab_size=size,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=dummy_prefix,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_digits=True,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    vocab = {pieces.id_to_piece(i): i for i in range(size)}
    plain = [p for p, i in vocab.items() if not (pieces.is_byte(i) or pieces.is_control(i) or pieces.is_unknown(i))]
    merges = [(p[:cut], p[cut:]) for p in plain for cut in range(1, len(p)) if p[:cut] in vocab and p[cut:] in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    spaces = normalizers.Replace(" ", "▁")
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), spaces]) if dummy_prefix else spaces
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * dummy_prefix)
    tokenizer.add_special_tokens([p for p, i in vocab.items() if pieces.is_control(i) or pieces.is_unknown(i)])
    return proto.getvalue(), tokenizer


def llama3(folder):
    special = [
        "<|begin_of_text|>",
        "<|end_of_text|>",
        "<|start_header_id|>",
        "<|end_header_id|>",
        "<|eom_id|>",
        "<|eot_id|>",
    ]
    tokenizer = byte_level(VOCAB_SIZE - len(special), split_then_bytes(word_pattern(r"\p{N}{1,3}")))
    tokenizer.model.ignore_merges = True
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens(special)
    chat = template("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", "{{ bos_token }}")
    save(folder, tokenizer, "PreTrainedTokenizerFast", chat, add_bos=True, bos_token=special[0], eos_token="<|eot_id|>")


def qwen2(folder):
    """Has fewer tokens than the embedding has rows, and added tokens that are not special."""
    tokenizer = byte_level(496, split_then_bytes(word_pattern(r"\p{N}")))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(
        [AddedToken(t, normalized=False) for t in ("<tool_call>", "</tool_call>", "<think>", "</think>")]
    )
    save(
        folder,
        tokenizer,
        "Qwen2Tokenizer",
        CHATML,
        template_file=True,
        add_bos_token=False,
        add_prefix_space=False,
        bos_token=None,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        unk_token=None,
    )


def granite(folder):
    end = "<|end_of_text|>"
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer = byte_level(
        VOCAB_SIZE - 2, pre_tokenizers.Sequence(steps), [end, "<fim_prefix>", "<fim_middle>", "<fim_suffix>"]
    )
    tokenizer.add_special_tokens(["<|start_of_role|>", "<|end_of_role|>"])
    save(
        folder,
        tokenizer,
        "GPT2Tokenizer",
        template("<|start_of_role|>", "<|end_of_role|>", end + "\n"),
        add_bos_token=False,
        add_prefix_space=False,
        bos_token=end,
        eos_token=end,
        pad_token=end,
        unk_token=end,
    )


def olmo2(folder):
    end = "<|endoftext|>"
    tokenizer = byte_level(500, split_then_bytes(word_pattern(r"\p{N}{1,3}"), behavior="removed", invert=True))
    tokenizer.add_special_tokens([end, "<|im_start|>", "<|im_end|>", "<|pad|>"])
    save(
        folder,
        tokenizer,
        "GPT2Tokenizer",
        template("<|", "|>\n", "\n", "{{ bos_token }}"),
        add_prefix_space=False,
        bos_token=end,
        eos_token=end,
        pad_token="<|pad|>",
        unk_token=end,
    )


def mistral(folder):
    proto, tokenizer = byte_fallback(VOCAB_SIZE, dummy_prefix=True)
    (folder / "tokenizer.model").write_bytes(proto)
    chat = (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %} [INST] {{ m.content }} [/INST]"
        "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
    )
    save(
        folder,
        tokenizer,
        "LlamaTokenizer",
        chat,
        add_bos=True,
        add_bos_token=True,
        add_eos_token=False,
        legacy=True,
        bos_token="<s>",
        eos_token="</s>",
        unk_token="<unk>",
    )


def phi3(folder):
    """Its chat markers lie beyond tokenizer.model, and the embedding has spare rows beyond those."""
    proto, tokenizer = byte_fallback(496, dummy_prefix=True)
    (folder / "tokenizer.model").write_bytes(proto)
    markers = ["<|assistant|>", "<|system|>", "<|end|>", "<|user|>"]
    tokenizer.add_special_tokens(["<|endoftext|>", *(AddedToken(m, rstrip=True, normalized=False) for m in markers)])
    write_json(folder / "added_tokens.json", {t: tokenizer.token_to_id(t) for t in ["<|endoftext|>", *markers]})
    save(
        folder,
        tokenizer,
        "LlamaTokenizer",
        template("<|", "|>\n", "<|end|>\n"),
        add_bos_token=False,
        add_eos_token=False,
        legacy=False,
        bos_token="<s>",
        eos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        unk_token="<unk>",
    )


def gemma(folder, turn_start, turn_end, keep_model):
    proto, tokenizer = byte_fallback(
        VOCAB_SIZE,
        dummy_prefix=False,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        bos_piece="<bos>",
        eos_piece="<eos>",
        user_defined_symbols=["<mask>", turn_start, turn_end, "\n", "\n\n", "\n\n\n"],
    )
    if keep_model:
        (folder / "tokenizer.model").write_bytes(proto)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", behavior="merged_with_previous")
    tokenizer.add_special_tokens(["<mask>", turn_start, turn_end])
    save(
        folder,
        tokenizer,
        "GemmaTokenizer",
        template(turn_start, "\n", turn_end + "\n", "{{ bos_token }}"),
        add_bos=True,
        template_file=not keep_model,
        add_bos_token=True,
        add_eos_token=False,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<pad>",
        unk_token="<unk>",
    )


def gemma3(folder):
    gemma(folder, "<start_of_turn>", "<end_of_turn>", keep_model=True)


def gemma4(folder):
    gemma(folder, "<|turn>", "<turn|>", keep_model=False)


def generic(folder, tokenizer_class="PreTrainedTokenizerFast"):
    """Llama 3's splitting rule, and the markers that some families look up by their text."""
    markers = ["<|endoftext|>", "<|startoftext|>", "<unk>", "<|im_start|>", "<|im_end|>", "[gMASK]", "<|user|>"]
    markers += ["<|observation|>", "<|return|>", "<|eot|>", "<|endofassistant|>", "<|pad|>"]
    rule = split_then_bytes(word_pattern(r"\p{N}{1,3}"))
    tokenizer = byte_level(VOCAB_SIZE - len(markers), rule)
    tokenizer.model.ignore_merges = True
    tokenizer.add_special_tokens(markers)
    save(
        folder,
        tokenizer,
        tokenizer_class,
        CHATML,
        add_bos=True,
        add_bos_token=True,
        bos_token="<|startoftext|>",
        eos_token="<|endoftext|>",
        pad_token="<|pad|>",
    )


def deepseek(folder):
    generic(folder, "LlamaTokenizerFast")


TOKENIZERS = {
    make.__name__: make for make in (generic, deepseek, llama3, qwen2, granite, olmo2, mistral, phi3, gemma3, gemma4)
}
