"""Checks how the words after --config become settings."""

import pytest
from snakemake.cli import parse_config

from servemake.errors import InputError
from servemake.study.creation import create_study
from servemake.study.study import open_study
from servemake.workflow.arguments import overrides


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: open_study(overrides(["--config", *words], parse_config(words))).settings


@pytest.mark.parametrize(
    ("word", "name", "value"),
    [
        ("precision=fp8,fp4", "precision", ("fp8", "fp4")),
        ("precision=fp8, fp4", "precision", ("fp8", "fp4")),
        ("precision=[fp8,fp4]", "precision", ("fp8", "fp4")),
        ("seq_lens=1024_128", "seq_lens", ("1024_128",)),
        ("max_conc=64", "max_conc", 64),
    ],
)
def test_a_filter_is_read_as_it_was_typed(settings_of, word, name, value):
    assert getattr(settings_of(word).filters, name) == value


def test_a_filter_holds_beside_the_whole_mapping(settings_of):
    filters = settings_of("smoke=true", "filters={precision: fp8}").filters
    assert (filters.smoke, filters.precision) == (True, ("fp8",))


@pytest.mark.parametrize(
    ("words", "told"),
    [
        *(([f"{name}="], f"{name}= has no value") for name in ("budget", "only", "image")),
        (["budget=inf"], "`budget` must be at most"),
        (["filters=3", "smoke=true"], "`filters` must be a mapping"),
        (["site=~no-such-user/site.yaml"], "cannot be read"),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused(settings_of, words, told):
    with pytest.raises(InputError, match=told):
        settings_of(*words)


def test_a_site_file_is_copied_in_whatever_encoding_it_has(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (site := tmp_path / "srtslurm.yaml").write_text("cluster: zürich\n", encoding="utf-16")
    create_study(tmp_path, site)
    assert open_study().site.cluster == "zürich"
