"""A real engine's prefix cache finds what a trace's sessions share."""

import pytest

from benchmarks.load_engine import llama_server
from tests.client.files import write


@pytest.mark.slow
def test_sessions_reach_the_possible_hit_rate_on_llama_server(real_model, command, tmp_path):
    rows = [
        {"session_id": session, "input_length": 96 + 48 * turn, "output_length": 4}
        | {"delay": 50 * bool(turn), "hash_ids": [0, 1, *range(first, first + 4 + 3 * turn)]}
        for session, first in (("a", 100), ("b", 200), ("c", 300))
        for turn in range(4)
    ]
    options = f"--trace {write(tmp_path, *rows)} --concurrency 1 --tokenizer {real_model}"
    with llama_server() as url:
        result = command(url, options)
    (row,) = result.rows
    print(result.stderr)
    assert row["valid"], row["reason"]
    assert row["possible_cache_hit_rate"] == pytest.approx((3 * 432 + 2 * 32) / 2016, abs=1e-4)
    assert row["cache_hit_rate"] == pytest.approx(row["possible_cache_hit_rate"], abs=0.05)
