"""What only a newer Slurm than the test cluster's can be asked."""

import pytest

from servemake.cluster.slurm import cluster, directives
from servemake.recipes.schema.site import Site


@pytest.mark.parametrize(
    ("version", "wanted", "segment"),
    [("25.05.1", True, "2"), ("25.05.1", False, None), ("22.05.8", True, None)],
)
def test_a_job_stays_in_one_segment_where_sbatch_can(
    make_launch, monkeypatch, version, wanted, segment
):
    monkeypatch.setattr(cluster, "_ask", lambda *argv: f"slurm {version}")
    launch = make_launch(Site(use_segment_sbatch_directive=wanted))
    assert directives.directives(launch).get("segment") == segment
