"""What holds an upgrade back: drifted logprobs, and wheels that were rolled back."""

import pytest

from sparkwheels.workflows.releases import drift
from sparkwheels.workflows.releases.rolled_back import ReleaseSummary, WheelIdentity, withdrawn_in


def answers(*steps):
    """One prompt's answer. Each step has its likeliest tokens, of which the first was generated."""
    return drift.Answers(
        steps=[[drift.GeneratedToken(token=next(iter(s)), logprobs=s) for s in steps]]
    )


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (answers({"a": -1, "b": -1.1}, {"c": -0.5}), 0),
        (answers({"a": -1.2, "b": -1.3}, {"c": -0.9}), 0.3),
        # A near tie goes the other way. What follows has another context, and does not count.
        (answers({"b": -1, "a": -1.1}, {"x": -9}), 0.1),
        # A broken decode kernel: the old token is not even among the likeliest.
        (answers({"a": -1, "b": -1.1}, {"x": -2, "y": -6.5}), 3),
    ],
)
def test_drift(new, expected):
    old = answers({"a": -1, "b": -1.1}, {"c": -0.5})
    assert drift.between(old, new) == pytest.approx(expected)


def release(vllm="1 k1", plugin="1 p1", dependencies="torch==1"):
    """Each wheel is given as its code and its key."""
    pairs = {"vllm": vllm.split(), "plugin": plugin.split()}
    wheels = {name: WheelIdentity(code=code, key=key) for name, (code, key) in pairs.items()}
    return ReleaseSummary(wheels=wheels, dependencies=frozenset(dependencies.split()))


@pytest.mark.parametrize(
    ("bad", "new", "expected"),
    [
        (release("2 k2"), release("2 k2", "2 p2"), {"vllm"}),
        (release("2 k2"), release("2 k3", dependencies="torch==2"), {"vllm"}),
        (release("2 k2"), release("3 k3"), set()),
        # The plugin was only rebuilt for the bad vLLM, and is rebuilt again for the next.
        (release("2 k2", "1 p2"), release("3 k3", "1 p3"), set()),
        (release("1 k2"), release("1 k2", "2 p2"), {"vllm"}),  # Only a setting had changed.
        (
            release(dependencies="torch==2"),
            release("2 k2", dependencies="torch==2"),
            {"dependencies"},
        ),
        (release(dependencies="torch==2"), release(dependencies="torch==3"), set()),
    ],
)
def test_what_a_rollback_rules_out(bad, new, expected):
    assert withdrawn_in(new, bad, restored=release()) == expected
