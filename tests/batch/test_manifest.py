from concurrent.futures import ThreadPoolExecutor

import pytest

from gguf_tools import Job, OptionError, convert_many
from gguf_tools.batch.manifest import read_manifest
from tests.support.corpus import LLAMA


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
    with pytest.raises(OptionError, match=f"jobs.toml.*: .*{mention}"):
        read_manifest(path, None, {})


def test_messages_name_the_job_and_its_line(tmp_path):
    text = f"""chat_template = '''{{{{ a }}}}
        [[job]]
        '''
        [[job]]
        source = '{LLAMA}'
        [[job.output]]
        [[ job.output ]]  # the same file
        [[job]]
        source = "absent"
        token = "hf_secret"
    """
    (path := tmp_path / "jobs.toml").write_text(text)
    with ThreadPoolExecutor(1) as executor:
        report = convert_many(read_manifest(path, None, {}).jobs, executor=executor, dry_run=True)
    _, same, absent = report.results
    assert str(same.error).startswith(f"job 2 ({path}:7): ")
    assert f"the output of job 1 ({path}:6)" in str(same.error)
    assert str(absent.error).startswith(f"job 3 ({path}:8): ")
    assert (absent.to_dict()["code"], absent.to_dict()["retryable"]) == ("not_found", False)
    assert "hf_secret" not in repr(report) + report.to_json()

    path.write_text(text.replace("# the same file", "\nouttype = 'q9'"))
    with pytest.raises(OptionError, match=r"job 2 \(.*jobs.toml:7\): --outtype"):
        read_manifest(path, None, {})
