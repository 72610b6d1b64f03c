"""A tokenizer's files, and what is read from them."""

import json

from tokenizers import Tokenizer, processors

from tests.zoo.texts import TEXTS

VOCAB_SIZE = 512


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save(folder, tokenizer, tokenizer_class, chat_template, add_bos=False, template_file=False, **config):
    """`config` goes into tokenizer_config.json. Newer releases keep the chat template in a file of its own."""
    if add_bos:
        bos = config["bos_token"]
        prefix = processors.TemplateProcessing(
            single=f"{bos} $A", pair=f"{bos} $A {bos}:1 $B:1", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
        earlier = tokenizer.post_processor
        tokenizer.post_processor = processors.Sequence([earlier, prefix]) if earlier else prefix
    assert tokenizer.get_vocab_size() <= VOCAB_SIZE
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    added = {str(token.pop("id")): token for token in json.loads(tokenizer.to_str())["added_tokens"]}
    config.update(tokenizer_class=tokenizer_class, added_tokens_decoder=added, clean_up_tokenization_spaces=False)
    if template_file:
        (folder / "chat_template.jinja").write_text(chat_template, encoding="utf-8")
    else:
        config["chat_template"] = chat_template
    write_json(folder / "tokenizer_config.json", config)


def load(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def special_ids(folder):
    """The `*_token_id` fields of a model's config."""
    tokenizer, config = load(folder), json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    names = {f"{role}_token_id": config.get(f"{role}_token") for role in ("bos", "eos", "pad")}
    return {field: name and tokenizer.token_to_id(name) for field, name in names.items()}


def write_expected_ids(folder):
    tokenizer = load(folder)
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS]
    (folder / "tokens.json").write_text(json.dumps({"texts": TEXTS, "ids": ids}) + "\n")
