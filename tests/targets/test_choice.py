"""The model decides the default target, and a named target that lacks something for it is refused."""

import json

import gguf
import pytest

import gguf_tools
from gguf_tools.model import Model, Need, Traits
from gguf_tools.targets import builds
from gguf_tools.targets.profiles import profile_text, read_profile
from gguf_tools.targets.target import target_for
from gguf_tools.tokenizer.rules import RULES
from tests.support.command import run
from tests.support.files import rewrite_gguf
from tests.support.runtimes import need
from tests.tokenizer.training import train_bytes

GATES = Need("gates", "gated heads", lambda model: model.count("gates") > 0)


@pytest.fixture
def novel(monkeypatch):
    """Makes a model of an architecture that these builds run. Only the newest has gates."""

    def make(*running, **keys):
        measured = {"builds": running, "layouts": {"gates": ["latest"]}}
        measured["scales"] = {"attn_q": " ".join(["once"] * len(running))}
        monkeypatch.setattr(builds, "measurements_of", {"novel": measured}.get)
        builds.known_builds.cache_clear()
        return Model("novel", {f"novel.{key}": value for key, value in keys.items()}, {}, 0, Traits(needs=[GATES]))

    yield make
    builds.known_builds.cache_clear()


def saved(profile, folder):
    (folder / "profile.json").write_text(json.dumps(profile))
    return folder / "profile.json"


def profile_of(build, architecture="llama"):
    return json.loads(profile_text(next(each for each in builds.known_builds(architecture) if each.name == build)))


@pytest.mark.parametrize(
    ("running", "gates", "default"),
    [
        ("b8819 b9222 latest", 0, "b9222"),
        ("b9222 latest", 0, "b9222"),
        ("latest", 0, "latest"),
        ("b9222 latest", 1, "latest"),
    ],
)
def test_the_default_is_the_usual_one_unless_that_cannot_run_the_model(novel, running, gates, default):
    assert target_for(novel(*running.split(), gates=gates), None).name == default


@pytest.mark.parametrize("target", ["b1", "b8819", "b9221"])
def test_an_older_target_is_told_the_oldest_that_will_do(novel, target):
    with pytest.raises(
        gguf_tools.UnsupportedError, match=f"{target} is not known to run the architecture novel.* b9222"
    ):
        target_for(novel("b9222", "latest"), target)


@pytest.mark.parametrize("target", ["b9222", "b99999"])
def test_no_number_stands_for_the_newest_build(novel, target):
    with pytest.raises(gguf_tools.UnsupportedError, match=r"the architecture novel\. Give --target latest"):
        target_for(novel("latest"), target)
    with pytest.raises(gguf_tools.UnsupportedError, match=r"gated heads\. Give --target latest"):
        target_for(novel("b9222", "latest", gates=1), target)


@pytest.mark.parametrize("target", ["latest", "portable"])
def test_a_target_that_will_do_is_kept(novel, target):
    assert target_for(novel("latest", gates=1), target).name == target


def test_a_model_that_the_newest_build_has_dropped_has_no_default(novel):
    with pytest.raises(gguf_tools.UnsupportedError, match=r"no known llama\.cpp runs"):
        target_for(novel("b8819", "b9222"), None)


def test_a_profile_is_refused_only_for_what_it_was_seen_to_lack(novel, tmp_path):
    model = novel("latest")
    with pytest.raises(gguf_tools.UnsupportedError, match="the architecture novel"):
        target_for(model, saved(profile_of("b9222", "novel"), tmp_path))
    for profile in profile_of("latest", "novel"), profile_of("b9222", "other"):
        assert target_for(model, saved(profile, tmp_path)).name.startswith("profile-")


@pytest.fixture
def newer_rule(tmp_path):
    """A Llama whose splitting rule only the newest build has."""
    (folder := tmp_path / "model").mkdir()
    return train_bytes(folder, next(rule.patterns for rule in RULES if rule.name == "ufakzeka"), ["abc"])


def statuses(path, **options):
    return [verdict.status for verdict in gguf_tools.inspect(path, **options).builds]


def faults(source, out, **options):
    return [(fault.subject, fault.kind) for fault in gguf_tools.verify(source, out, **options).faults]


@pytest.mark.parametrize("target", [None, "latest", "portable"])
def test_a_newer_rule_decides_the_oldest_build(newer_rule, target, out):
    report = gguf_tools.convert(newer_rule, out, target=target, sync=False)
    assert (report.target, report.oldest_build) == (target or "latest", "latest")
    assert statuses(out) == statuses(newer_rule, target=target) == ["refused", "refused", "right"]
    assert faults(newer_rule, out) == []


def test_a_target_that_lacks_the_rule_is_refused_and_fails_verify(newer_rule, out, tmp_path):
    gguf_tools.convert(newer_rule, out, sync=False)
    for target in "b9222", saved(profile_of("b9222"), tmp_path):
        for source in newer_rule, out:
            with pytest.raises(gguf_tools.UnsupportedError, match=r"splitting rule ufakzeka\. Give --target latest"):
                gguf_tools.plan(source, target=target)
        assert faults(newer_rule, out, target=target) == [("ufakzeka", "tokenizer not loaded")]


def test_a_profile_from_before_rules_were_measured_knows_nothing_of_them(newer_rule, out, tmp_path):
    profile = profile_of("latest")
    assert (
        statuses(gguf_tools.convert(newer_rule, out, sync=False).output, target=saved(profile, tmp_path))[-1] == "right"
    )
    del profile["tokenizers"]
    gguf_tools.convert(newer_rule, out, target=saved(profile, tmp_path), sync=False)
    assert statuses(out, target=saved(profile, tmp_path))[-1] == "unknown"


def test_a_rule_that_is_not_known_here_promises_nothing(newer_rule, out):
    gguf_tools.convert(newer_rule, out, sync=False)
    later = gguf.GGUFValue("of-the-future", gguf.GGUFValueType.STRING)
    rewrite_gguf(out, lambda keys, _: keys.update({"tokenizer.ggml.pre": later}))
    assert statuses(out) == ["unknown"] * 3
    assert "of-the-future, is not known here" in " ".join(gguf_tools.plan(out).warnings)


@pytest.mark.parametrize(("build", "runtime"), [("b8819", "0.3.21"), ("b9222", "b9222"), ("latest", "0.3.38")])
def test_the_table_of_rules_is_what_probe_measures(build, runtime, tmp_path):
    done = run("probe", need(runtime).home, "--architecture", "llama", "--output", tmp_path / "profile.json")
    assert done.returncode == 0, done.stderr
    assert read_profile(tmp_path / "profile.json").tokenizers == set(profile_of(build)["tokenizers"])
