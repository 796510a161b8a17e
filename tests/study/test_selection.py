"""Checks which recipes a call selects, and that it sees their prompt files change."""

import pytest

from servemake.study.selection import select
from servemake.study.study import open_study


@pytest.fixture
def mixed(study):
    study.recipe(benchmark={"concurrencies": [1]})
    study.recipe("typo.yaml", name="typo", resources={"gpus_per_nod": 2})
    study.recipe("crowded.yaml", name="crowded", roles={"decode": {"workers": 2, "gpus": 2}})
    study.write("recipes/mine/conda.yaml", {"name": "tools", "dependencies": ["python"]})
    return study


@pytest.mark.parametrize(
    ("settings", "chosen", "errors"),
    [
        ({}, ["small"], ["crowded.yaml", "typo.yaml"]),
        ({"only": "small"}, ["small"], []),
        ({"only": "small,crowded"}, ["small"], ["crowded.yaml"]),
        ({"only": "crowded"}, [], ["crowded.yaml"]),
        ({"rerun": "crowded"}, ["small"], ["crowded.yaml", "typo.yaml"]),
        ({"only": "small,typo"}, [], ["crowded.yaml", "typo.yaml", "only=typo matches no"]),
        ({"rerun": "smal"}, [], ["crowded.yaml", "typo.yaml", "rerun=smal matches no"]),
    ],
)
def test_every_file_is_chosen_or_named(mixed, monkeypatch, settings, chosen, errors):
    monkeypatch.chdir(mixed.root)
    study = open_study(settings)
    selection = select(study.settings, study.catalog)
    assert [variant.name for variant in selection.variants] == chosen
    assert all(text in str(error) for text, error in zip(errors, selection.errors, strict=True))
    assert len(selection.errors) + len(selection.skipped) >= 3


def test_bad_recipes_do_not_stop_the_others(mixed):
    assert "gpus_per_node" in mixed.run(status=1)
    assert [point["recipe"] for point in mixed.points()] == ["small"]
    (mixed.root / "recipes/mine/small.yaml").unlink()
    assert "crowded.yaml" in mixed.run(status=2)


def data_digest():
    study = open_study()
    (variant,) = select(study.settings, study.catalog).variants
    study.save_caches()
    return variant.points[0].data_digest


def test_prompts_that_arrive_later_are_found(study, monkeypatch):
    monkeypatch.chdir(study.root)
    study.recipe(benchmark={"dataset_name": "custom", "dataset_path": "prompts.jsonl"})
    assert not data_digest()
    study.write("prompts.jsonl", '{"prompt": "one"}\n')
    assert data_digest()


def test_an_edit_in_a_folder_of_traces_changes_the_point(study, monkeypatch):
    monkeypatch.chdir(study.root)
    study.recipe(benchmark={"type": "aiperf", "trace_file": "traces"})
    study.write("traces/a.jsonl", "{}\n")
    before = data_digest()
    study.write("traces/b.jsonl", "{}\n")
    assert data_digest() != before
