"""The comparison that the other tests rely on must notice every difference."""

import outcomes
import pytest
from outcomes import assert_recorded
from support import Run

INVALID = "SKIPPED", "Invalid case"


def run_of(**cases):
    rows = [
        {"problem": f"pool {name}", "driver": "pool", "repro": name, "status": s, "reason": r}
        for name, (s, r) in cases.items()
    ]
    statuses = {row["status"] for row in rows}
    return Run(int("FAILED" in statuses or "PASSED" not in statuses), "", "", rows)


@pytest.fixture(autouse=True)
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(outcomes, "FOLDER", tmp_path)
    monkeypatch.setattr(outcomes, "rewriting", False)

    def rewrite(run, **options):
        with monkeypatch.context() as patch:
            patch.setattr(outcomes, "rewriting", True)
            assert_recorded(run, "a", **options)
        return (tmp_path / "a.txt").read_text()

    return rewrite


@pytest.mark.parametrize("by_number", [False, True])
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"a": ("PASSED", ""), "b": ("PASSED", "")}, "PASSED, not SKIPPED"),
        ({"a": ("PASSED", ""), "b": ("SKIPPED", "Other")}, "Other.*, not SKIPPED"),
        ({"a": ("MISTRUSTED", ""), "b": INVALID}, "MISTRUSTED, not PASSED"),
        ({"a": ("PASSED", "")}, "did not run"),
    ],
)
def test_any_other_outcome_fails(record, changed, message, by_number):
    record(run_of(a=("PASSED", ""), b=INVALID), by_number=by_number)
    with pytest.raises(AssertionError, match=message):
        assert_recorded(run_of(**changed), "a", by_number=by_number)


def test_a_shard_rewrites_only_its_own_cases_and_drops_those_that_are_gone(record):
    record(run_of(a=INVALID, b=INVALID, gone=INVALID))
    text = record(run_of(b=("PASSED", "")), shard_of=["pool a", "pool b"])
    assert text == "SKIPPED (Invalid case)\n    pool a\n"


def test_a_failure_is_recorded_only_for_a_library_with_known_faults(record):
    run = run_of(a=("FAILED", "errors:1 total:2"))
    with pytest.raises(AssertionError, match="errors:1"):
        record(run)
    assert record(run, may_fail=True) == "FAILED (wrong values)\n    pool a\n"
