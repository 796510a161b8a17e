"""A study stored by each released format opens whole, and none of it is stale."""

import shutil
from pathlib import Path

import pytest

from servemake.errors import InputError
from servemake.formats.results import JobRecord
from servemake.store.files import load

STORED = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_released_format_opens(study, stored):
    shutil.copytree(stored, study.root, dirs_exist_ok=True)
    then = study.points()
    assert "New jobs: 0" in study.run()
    assert {row["state"] for row in study.status().values()} == {"fresh"}
    assert len(then) == 3
    for old, new in zip(then, study.points(), strict=True):
        # A point that was measured once now has an interval too, from its own requests.
        stated = {name: text for name, text in old.items() if text or not name.endswith("_ci95")}
        assert {column: new[column] for column in stated} == stated


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "job.json").write_text('{"format": 999}')
    with pytest.raises(InputError, match="needs a newer servemake"):
        load(tmp_path / "job.json", JobRecord)
