"""Checks master configs against their recipes and their changelog."""

import pytest

from servemake.review.base import Base

MASTER = """\
qwen-fp8-h200-dynamo-sglang:
  image: lmsysorg/sglang:v0.5.8
  model: org/model
  model-prefix: qwen
  runner: h200
  precision: fp8
  framework: dynamo-sglang
  multinode: true
  scenarios:
    fixed-seq-len:
    - isl: 8192
      osl: 1024
      search-space:
      # 1p2d. 2 nodes.
      - conc-list: [8, 128]
        spec-decoding: none
        prefill:
          num-worker: 1
          tp: 8
          additional-settings: [CONFIG_FILE=recipes/a.yaml]
        decode:
          num-worker: 2
          tp: 4
          dp-attn: false
"""
ENTRY = """\
- config-keys: [qwen-*]
  description: [Change {0}]
  pr-link: https://example.org/a/b/pull/{0}
"""


@pytest.mark.parametrize(
    ("rule", "line", "old", "new"),
    [
        ("master-recipe", 20, "a.yaml", "b.yaml"),
        ("master-recipe", 20, "a.yaml", "a.yaml:fast"),
        ("master-image", 2, "v0.5.8", "v0.5.9"),
        ("master-workers", 22, "num-worker: 2", "num-worker: 3"),
        ("master-sizes", 23, "tp: 4", "tp: 8"),
        ("master-sizes", 24, "dp-attn: false", "dp-attn: true"),
        ("master-load", 15, "128]", "64]"),
        ("master-load", 11, "8192", "1024"),
        ("master-speculative", 16, "none", "mtp"),
        ("master-speculative", 1, "dynamo-sglang:", "dynamo-sglang-mtp:"),
        ("comment-topology", 14, "2 nodes", "5 nodes"),
        ("secret", 20, "a.yaml]", f"a.yaml, HF_TOKEN=hf_{'a1' * 17}]"),
        ("invalid", 22, "num-worker: 2", "num-workers: 2"),
    ],
)
def test_a_master_config_must_agree_with_its_recipes(write, check, rule, line, old, new):
    write(name="recipes/a.yaml")
    assert check(write(text=MASTER, name="master.yaml")) == []
    path = write((old, new), text=MASTER, name="master.yaml")
    assert [(f.rule, f.line) for f in check(path) if f.path == str(path)] == [(rule, line)]


@pytest.mark.parametrize(
    ("entries", "edit", "rules"),
    [
        ([1, 2, 3], (), []),
        ([1, 2], (), ["changelog-missing"]),
        ([1, 3, 2], (), ["changelog-history"]),
        ([2, 3], (), ["changelog-history"]),
        ([2, 1, 3], (), ["changelog-history"]),
        ([1, 2, "TBD"], (), ["changelog-link"]),
        ([1, 2, 3], [("pull/1", "pull/9")], ["changelog-history"]),
        ([1, 2, 3], [("description: [Change 3", "about: [Change 3")], ["changelog-entry"]),
        (
            [1, 2, 3],
            [("qwen-*]\n  description: [Change 3", "gwen]\n  description: [Change 3")],
            ["changelog-key", "changelog-missing"],
        ),
    ],
)
def test_a_changed_deployment_needs_an_appended_entry(write, check, tmp_path, entries, edit, rules):
    for state, numbers, changes in (("old", [1, 2], []), ("new", entries, [("9216", "9300")])):
        write(*changes, name=f"{state}/recipes/a.yaml")
        write(text=MASTER, name=f"{state}/master.yaml")
        log = "\n".join(map(ENTRY.format, numbers))
        write(*(edit if changes else ()), text=log, name=f"{state}/perf-changelog.yaml")
    findings = check(tmp_path / "new", base=Base("old", tmp_path / "old").find)
    assert sorted(finding.rule for finding in findings) == rules
