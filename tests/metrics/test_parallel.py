"""Checks the helper that derives metrics in several processes."""

from pathlib import Path

import pytest

from servemake.metrics.parallel import spread


def test_work_spread_over_processes_keeps_its_order_and_its_errors(tmp_path):
    assert spread(abs, [-1, -2, -3, -4, -5], processes=2) == [1, 2, 3, 4, 5]
    with pytest.raises(FileNotFoundError):
        spread(Path.read_text, [tmp_path / "a", tmp_path / "b"], processes=2)
