"""A checkpoint is a stranger's data: it runs nothing, steers nothing, and cannot exhaust the machine."""

import json
import resource

import pytest

import gguf_tools
from gguf_tools import limits
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA, QWEN2, writable_copy
from tests.support.files import edit_json, edit_tensors, gguf_metadata

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b1m\u202e\n[bold red]x[/]"


def test_its_code_and_templates_do_not_run(tmp_path, out):
    folder, proof = writable_copy(LLAMA, tmp_path), tmp_path / "ran"
    for name in "modeling.py", "tokenization.py", "numba.py", "sitecustomize.py":
        (folder / name).write_text(f"open({str(proof)!r}, 'w')")
    template = f"{{{{ cycler.__init__.__globals__.os.mknod({str(proof)!r}) }}}}"
    (folder / "chat_template.jinja").write_text(template)
    (folder / "README.md").write_text(f"---\nname: !!python/object/apply:os.mknod [{proof}]\n---\n")
    for name in "config.json", "tokenizer_config.json":
        with edit_json(folder, name) as config:
            config["auto_map"] = {
                "AutoModelForCausalLM": "modeling.Model",
                "AutoTokenizer": ["tokenization.Tokenizer", None],
            }
    assert run(folder, out).returncode == 0
    assert gguf_metadata(out)["tokenizer.chat_template"] == template
    assert not proof.exists()


@pytest.mark.parametrize(
    "shard", ["../model.safetensors", "/etc/passwd", "..\\model.safetensors", "a/../../b.safetensors"]
)
def test_an_index_cannot_leave_its_folder(shard, tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_json(folder, "model.safetensors.index.json") as index:
        index["weight_map"]["lm_head.weight"] = shard
    with pytest.raises(gguf_tools.SourceError, match="not in its own folder"):
        gguf_tools.plan(folder)


@pytest.mark.parametrize(
    "name", ["../../escaped", "/tmp/escaped", "..\\escaped", "..", "a\0b", "-rf", "x" * 5000, HOSTILE]
)
def test_its_names_cannot_steer_the_output(name, tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    keys = "name", "basename", "finetune", "version", "size_label"
    (folder / "README.md").write_text("---\n" + "".join(f"{key}: {json.dumps(name)}\n" for key in keys) + "---\n")
    (outputs := tmp_path / "a/b/c").mkdir(parents=True)
    written = gguf_tools.convert(folder, outputs).output
    assert list(tmp_path.rglob("*.gguf")) == [written] == list(outputs.iterdir())
    assert written.name.isprintable()
    assert not written.name.startswith((".", "-"))


def test_its_text_reaches_the_terminal_as_text(tmp_path, out):
    folder = writable_copy(QWEN2, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors[HOSTILE] = tensors["model.norm.weight"]
    for flags in (), ("--drop", "bold"), ("--drop", "bold", "--dry-run"), ("--drop", "bold", "--json"):
        done = run(folder, out, *flags)
        printed = done.stdout + done.stderr
        assert printed.replace("\n", "").isprintable()
        assert "\\n[bold red]x[/]" in printed


def with_header(text):
    return lambda folder: (folder / "model.safetensors").write_bytes(len(text()).to_bytes(8, "little") + text())


def with_file(name, text):
    return lambda folder: (folder / name).write_text(text())


def with_hole(name, start, size):
    def spoil(folder):
        with open(folder / name, "wb") as file:
            file.write(start)
            file.truncate(size)

    return spoil


def with_config(**settings):
    def spoil(folder):
        with edit_json(folder) as config:
            config.update(settings)

    return spoil


def with_token_id(folder):
    with edit_json(folder, "tokenizer.json") as tokenizer:
        tokenizer["model"]["vocab"]["far"] = 4_000_000_000


def with_many_shards(folder):
    (folder / "model.safetensors").unlink()
    header = empty_tensors(limits.TENSORS // 4 + 1)
    for number in range(4):
        own = header.replace(b'":{', b'.%d":{' % number)
        (folder / f"part{number}.safetensors").write_bytes(len(own).to_bytes(8, "little") + own)


def empty_tensors(count):
    entry = b'"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    return b"{" + b",".join(entry % number for number in range(count)) + b"}"


MOE = {"architectures": ["Qwen3MoeForCausalLM"], "norm_topk_prob": True, "moe_intermediate_size": 64}
PAST_A_LIMIT = {
    "header size": (with_hole("model.safetensors", (1 << 32).to_bytes(8, "little"), 1 << 33), "limit"),
    "tensor count": (with_header(lambda: empty_tensors(limits.TENSORS + 1)), "limit"),
    "tensor count over shards": (with_many_shards, "limit"),
    "config size": (with_hole("config.json", b"{", 1 << 33), "limit"),
    "tokenizer size": (with_hole("tokenizer.json", b"{", 1 << 33), "limit"),
    "JSON values": (with_file("tokenizer.json", lambda: '{"a":[' + "[]," * 30_000_000 + "0]}"), "limit"),
    "JSON depth": (with_file("tokenizer_config.json", lambda: '{"a":' * 500 + "0" + "}" * 500), "deep"),
    "layers": (with_config(num_hidden_layers=10**9), "num_hidden_layers"),
    "vocabulary": (with_config(vocab_size=10**10), "vocab_size"),
    "token id": (with_token_id, "tokenizer.json"),
    "experts": (with_config(**MOE, num_experts=10**9), "num_experts"),
    "heads": (with_config(num_attention_heads=10**9), "num_attention_heads"),
    "all at their limits": (with_config(**MOE, num_experts=1024, num_hidden_layers=512), "is missing"),
    "heads at their limits": (
        with_config(
            architectures=["LlamaForCausalLM"],
            num_attention_heads=1024,
            num_key_value_heads=1024,
            head_dim=1024,
            num_hidden_layers=512,
        ),
        "implies",
    ),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit_it_is_refused_in_little_memory(case, tmp_path, out):
    spoil, mention = PAST_A_LIMIT[case]
    folder = writable_copy(QWEN2, tmp_path)
    spoil(folder)
    assert_refused(run(folder, out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))), mention)
