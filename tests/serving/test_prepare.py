"""What `models.serve` makes of the check's verdict, before it starts anything."""

from types import SimpleNamespace

import pytest

from sparkwheels.serving.check.dry_run.answer import Answer, LoadedModule, Remark
from sparkwheels.serving.check.question import Question
from sparkwheels.serving.check.verdict import judge
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.models import prepare_image, serve_model


def check(monkeypatch, answer):
    question = Question(())
    monkeypatch.setattr(prepare_image, "check_model", lambda *_: judge(question, answer))
    return prepare_image._check(None, question, None)


def test_it_goes_on_after_an_unanswered_check_and_says_so(monkeypatch, capsys):
    modules = {"sampling": LoadedModule(3, cached=True), "gemm": LoadedModule(3, cached=False)}
    answer = Answer(failures={"flags": "a name has moved"}, modules=modules)
    assert check(monkeypatch, answer) == ["gemm"]
    said = capsys.readouterr().err
    assert "a name has moved" in said and "not known whether this model will start" in said


def test_a_certain_refusal_stops_it(monkeypatch):
    with pytest.raises(Failure, match="no such flag") as caught:
        check(monkeypatch, Answer(problems=[Remark("flag", "no such flag")]))
    assert "--no-check" in caught.value.hint


def test_only_what_no_node_has_is_compiled_and_only_on_the_head(monkeypatch):
    steps, files = [], {"head": {"ops/a/a.so", "ops/c/c.o"}, "worker": {"ops/b/b.so"}}
    monkeypatch.setattr(serve_model.share, "cached_files", files.get)
    monkeypatch.setattr(serve_model.share, "share_caches", lambda _: steps.append("share"))
    monkeypatch.setattr(
        serve_model.precompile, "compile_modules", lambda *given: steps.append(given[::3])
    )
    serve_model._prepare_caches(list(files), None, SimpleNamespace(env={}), ["a", "b", "c"])
    assert steps == [("head", ["c"]), "share"]
