import pytest

from gguf_tools import Job, OptionError
from gguf_tools.batch.manifest import read_manifest


def test_inner_options_win_and_paths_start_at_the_manifest(tmp_path):
    (tmp_path / "models").mkdir()
    (path := tmp_path / "jobs.toml").write_text("""
        out-dir = "gguf"
        target = "latest"
        [[job]]
        source = "models/a"
        chat-template = "chat.jinja"
        set.rope_parameters.factor = 4.0
        [[job]]
        source = "acme/b@v2"
        outtype = "f16"
        [[job.output]]
        [[job.output]]
        out = "small.gguf"
        outtype = "q8_0"
    """)
    shared = {"target": "latest", "mtp": False}
    own = {"chat_template": f"{tmp_path}/chat.jinja", "set": {"rope_parameters.factor": 4.0}}
    assert read_manifest(path, None, {"target": "portable", "mtp": False}).jobs == [
        Job(f"{tmp_path}/models/a", f"{tmp_path}/gguf/", shared | own),
        Job("acme/b@v2", f"{tmp_path}/gguf/", shared | {"outtype": "f16"}),
        Job("acme/b@v2", f"{tmp_path}/gguf/small.gguf", shared | {"outtype": "q8_0"}),
    ]
    assert read_manifest(path, tmp_path / "other", {}).jobs[0].out == f"{tmp_path}/other/"


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("[[job", "not valid TOML"),
        ("", "has no"),
        ("[job]\nsource = 'a'", "double brackets"),
        ("[[job]]\nout = 'a'", "without a source"),
        ("[[job]]\nsource = 'a'\nout = 3", "out: cannot be 3"),
        ("[[job]]\nsource = 'a'\nouttpye = 'f16'", "outtpye: is not an option"),
        ("[[job]]\nsource = 'a'\ndequantize = 'yes'", "true or false"),
        ("[[job]]\nsource = 'a'\nset.when = 2020-01-01", "--set"),
    ],
)
def test_a_bad_manifest_is_named_with_its_fault(text, mention, tmp_path):
    (path := tmp_path / "jobs.toml").write_text(text)
    with pytest.raises(OptionError, match=f"jobs.toml: .*{mention}"):
        read_manifest(path, None, {})
