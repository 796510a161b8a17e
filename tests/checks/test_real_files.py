"""Checks published files with known defects: pull requests of InferenceX and MAD, and a corpus."""

from collections import Counter
from pathlib import Path

import pytest

from benchmarks.mutations import try_mutations
from servemake.review.base import Base

FIRST = "disagg-gb200-1p1d-tp8-tp8-4-c1.yaml"
STALE = "disagg-gb200-1p4d-dep8-tp8-10-c64.yaml"
NUMA = ("2p1d-dep8-dep8", "3p1d-dep8-dep8", "7p1d-dep8-dep16")


@pytest.fixture
def case(shared, check):
    def places(state, base=None):
        earlier = base and Base(base, shared / "cases" / base).find
        findings = check(shared / "cases" / state, base=earlier)
        return {(Path(finding.path).name, finding.line, finding.rule) for finding in findings}

    return places


def test_faked_work_and_an_incompatible_flag_are_found_in_pr1164(case):
    assert case("pr1164/reviewed") >= {
        *((f"disagg-gb200-{name}.yaml", 90, "incompatible") for name in NUMA),
        *((f"disagg-gb200-{name}.yaml", at, "faked-work") for name in NUMA for at in (56, 66)),
        *(("disagg-gb200-1p1d-dep8-tep8.yaml", line, "faked-work") for line in (61, 77)),
        ("perf-changelog.yaml", 1844, "changelog-link"),
        ("disagg-gb200-1p1d-dep8-tep8.yaml", 12, "comment-pointer"),
    }
    fixed = {"changelog-link", "comment-pointer", "faked-work"}
    assert not fixed & {rule for _, _, rule in case("pr1164/merged")}


def test_a_stale_recipe_and_wrong_comments_are_found_in_pr1370(case):
    defects = {
        (STALE, 36, "master-image"),
        (STALE, 40, "master-dynamo"),
        ("perf-changelog.yaml", 2286, "changelog-link"),
        ("perf-changelog.yaml", 2280, "changelog-history"),
        (FIRST, 39, "comment-pointer"),
        *((name, line, "comment-gpu") for name in (FIRST, STALE) for line in (6, 15, 21)),
        (FIRST, 49, "comment-gpu"),
        *((FIRST, line, "comment-topology") for line in (61, 62)),
    }
    assert case("pr1370/reviewed", "pr1370/base") >= defects
    merged = case("pr1370/merged")
    assert ("perf-changelog.yaml", 3611, "changelog-link") not in merged
    assert not {rule for _, _, rule in merged} & {r for _, _, r in defects} - {"changelog-link"}


def test_a_vendor_image_is_found_before_pr1943_and_nothing_in_its_entry_after(case):
    assert ("amd-master.yaml", 1780, "upstream-image") in case("pr1943/base")
    merged = case("pr1943/merged", "pr1943/base")
    assert not [found for found in merged if 1770 < found[1] < 1820 or "changelog" in found[2]]


def test_a_small_chunk_and_eager_decode_are_found_in_mad240(case):
    expected = {("models.yaml", 86, "small-prefill-chunk"), ("models.yaml", 89, "eager-decode")}
    assert case("mad240") == expected


def test_the_known_defects_of_the_corpus_and_no_other_errors(shared, check):
    findings = check(shared / "corpus")
    files = Counter(rule for _, rule in {(finding.path, finding.rule) for finding in findings})
    errors = {(finding.path, finding.rule) for finding in findings if finding.severity == "error"}
    assert any(f.rule == "idle-gpus" and "single-gpu" in f.path for f in findings)
    assert Counter(rule for _, rule in errors) == {
        "bootstrap-port": 1,
        "chat-template": 2,
        "context-length": 1,
        "duplicate-key": 7,
        "idle-gpus": 1,
        "idle-nodes": 1,
    }
    warned = {"name-gpu": 1, "name-topology": 2, "repeated-concurrency": 1}
    warned |= {"unfilled-placeholder": 15, "unknown-benchmark": 2, "name-precision": 13}
    assert {rule: files[rule] for rule in warned} == warned


def test_seeded_mutations_are_caught_at_their_line(shared, tmp_path):
    outcomes = list(try_mutations(shared / "corpus", tmp_path, 260))
    assert sum(outcome.is_caught for outcome in outcomes) >= 0.95 * len(outcomes)
