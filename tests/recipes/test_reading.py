"""Checks how a recipe file is read: its encodings, mistakes, limits and variants."""

import json

import jsonschema
import pytest
import yaml

from servemake.cli.schema_pages import json_schema
from servemake.planning.planner import lay_out, plan
from servemake.planning.unused_keys import unused_keys
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site

CLEAN = """\
name: example
model:
  path: org/model
  container: org/image:1
  precision: fp8
resources:
  gpu_type: h100
  gpus_per_node: 4
  agg_nodes: 2
  agg_workers: 2
slurm:
  time_limit: "8:00:00"
dynamo:
  install: true
  version: "1.10"
backend:
  type: sglang
  aggregated_environment:
    THREADS: "4"
  sglang_config:
    aggregated:
      tp-size: 4
benchmark:
  type: sa-bench
  isl: 128
  osl: 16
  concurrencies: "4"
"""
BASE = "base:\n" + "".join(f"  {line}\n" for line in CLEAN.splitlines())


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, selector=""):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(load_recipes(f"{path}{selector}", Site()))

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('"', ""),
        CLEAN.replace(": 2", ': "2"').replace(": 4", ": '4'").replace("true", '"True"'),
        CLEAN.replace("agg_nodes: 2", "agg_nodes: &n 2").replace("workers: 2", "workers: *n"),
        CLEAN.replace("  isl: 128", "  <<: {isl: 128, osl: 1}"),
        CLEAN.replace("type: sglang", "type: SGLang").replace("sa-bench", "SA-Bench"),
        CLEAN.replace(": 128", ":\t128"),
        f"---\n{CLEAN}frontend:\n---\n",
    ],
)
def test_a_file_as_people_save_it_plans_like_the_clean_one(load, content):
    assert plan(*load(content), Site()) == plan(*load(CLEAN), Site())


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("agg_nodes", "agg_ndoes", 9, "Did you mean `agg_nodes`?"),
        ("benchmark:", "bencmark:", 23, "Did you mean `benchmark`?"),
        ("precision", "precison", 5, "Did you mean `precision`?"),
        ("aggregated:", "agregated:", 21, "Did you mean `aggregated`?"),
        ("agg_workers: 2", "agg_workers: two", 10, "must be a whole number, not `two`"),
        ("agg_workers: 2", "agg_workers: true", 10, "must be a whole number"),
        ("isl: 128", "isl: -1", 25, "at least 1"),
        ('THREADS: "4"', "THREADS: [4]", 19, "must be text, not a list"),
        ("  path: org/model\n", "", 2, "needs the key `path`"),
        ("type: sglang", "type: vllm", 20, "needs `backend.type: sglang`"),
        ("  isl", "\tisl", 25, "holds a tab"),
        ("name: example", "name: &a [*a]", 1, "no complete anchor"),
        ("name: example", "name: !!python/name:os.system", 1, "tag"),
    ],
)
def test_a_mistake_is_told_with_its_line(load, old, new, line, message):
    [error] = load(CLEAN.replace(old, new))
    assert (error.line, message in error.cause) == (line, True), error


def alias_bomb():
    levels = (f"k{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30))
    return "k0: &a0 x\n" + "\n".join(levels)


@pytest.mark.timeout(60)  # a missing limit shows as a hang
@pytest.mark.parametrize(
    "content",
    [
        pytest.param(alias_bomb(), id="aliases"),
        pytest.param("name: " + "[" * 10_000 + "]" * 10_000, id="nesting"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 10_000)),
            id="nesting by alias",
        ),
        pytest.param(
            CLEAN + "sweep:\n" + "".join(f"  p{n}: {list(range(10))}\n" for n in range(9)),
            id="sweep",
        ),
        pytest.param("#" * 2**24, id="size"),
    ],
)
def test_input_past_a_limit_is_refused(load, content):
    [error] = load(content)
    assert "the limit of" in error.cause


def test_overrides_and_zips_give_variants_that_can_be_selected(load):
    text = f"""{BASE}zip_override_size:
  benchmark: {{isl: [1, 2], osl: [9], concurrencies: [[1, 2], [3]]}}
override_plain:
  slurm: null
"""
    plain, first, second = recipes = load(text)
    assert [recipe.name for recipe in recipes] == [
        "example_plain",
        "example_size_0",
        "example_size_1",
    ]
    assert plain.spec.slurm.time_limit is None
    assert (first.concurrencies, second.spec.benchmark.osl) == ((1, 2), 9)
    assert second.place("benchmark", "isl").line == 30
    for selector in (":size_1", ":zip_override_size[1]", ":*size_1"):
        assert [recipe.variant for recipe in load(text, selector)] == ["size_1"]
    assert load(text, ":base")[0].name == "example"
    assert "Did you mean `plain`" in load(text, ":plian")[0].cause


def test_a_misspelt_override_is_not_passed_over(load):
    assert "override_" in load(f"{BASE}overide_a: {{name: a}}\noverride_b: {{name: b}}\n")[0].cause


def test_a_sweep_is_a_product_whose_variants_can_be_selected(load):
    text = CLEAN.replace("128", '"{isl}"').replace('"4"\n', '"{c}"\n')
    text += "sweep: {isl: [8, 9], c: [1, 2]}\n"
    recipes = load(text)
    assert [(r.spec.benchmark.isl, *r.concurrencies) for r in recipes] == [
        (8, 1),
        (8, 2),
        (9, 1),
        (9, 2),
    ]
    assert load(text, f":{recipes[2].variant}")[0].name == "example_isl9_c1"


def test_old_keys_are_found_by_their_new_names(load):
    [recipe] = load(CLEAN.replace("tp-size: 4", "tp-size: 2\n      tp-size: 4"))
    assert recipe.place("roles", "agg", "args", "tp-size").line == 23
    assert [(twice.key, twice.first.line, twice.differs) for twice in recipe.duplicates] == [
        ("tp-size", 22, True)
    ]


def test_keys_without_effect_are_named(load):
    text = CLEAN.replace("type: sglang", "connector: lmcache\n  decode_environment: {A: b}")
    [recipe] = load(text + "  num_shots: 5\nreporting: {s3: {bucket: b}}\n")
    assert {unused.key for unused in unused_keys(lay_out(recipe, Site()))} == {
        "engine.connector",
        "decode env",
        "benchmark.num_shots",
        "reporting",
    }


def test_the_exported_schema_tells_good_from_bad():
    schema = json.loads(json_schema("old-recipe"))
    jsonschema.validate(yaml.safe_load(CLEAN), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(CLEAN.replace("agg_nodes", "nodes")), schema)


def test_overrides_of_the_older_layout_take_lists_of_lengths(load):
    recipes = load("""
base:
  name: r
  model: {path: m, container: c, precision: fp8}
  resources: {gpu_type: h100, gpus_per_node: 8, agg_nodes: 1, agg_workers: 1}
  benchmark: {type: sa-bench, isl: [1, 2], osl: 8, concurrencies: [1]}
override_a: {benchmark: {isl: [3, 4]}}
zip_override_b: {benchmark: {isl: [[5, 6], 7]}}
""")
    assert [recipe.spec.benchmark.input_lengths for recipe in recipes] == [[3, 4], [5, 6], [7]]
