import pytest

from servemake.errors import InputError
from servemake.metrics.summary import summarize
from servemake.metrics.verdict import judge
from tests.client.files import send, shared, write


def row(tokens, ids=(), **more):
    return {"input_length": tokens, "output_length": 2, "hash_ids": list(ids)} | more


@pytest.mark.parametrize("size", [16, 48, 64, 1024])
def test_the_block_size_is_the_one_that_fits(server, tmp_path, size):
    path = write(tmp_path, row(5 * size, [0, 1, 2, 3, 4]), row(5 * size, [0, 1, 7, 8, 9]))
    point, records = send(server, trace=path, requests=2)
    assert shared(*server.measured) == 2 * size
    assert summarize(point, records).possible_cache_hit_rate == 0.2


def test_ids_that_fit_no_size_need_it_stated(server, tmp_path):
    path = write(tmp_path, row(640, range(20)), row(640, [0, 1, 50]))
    with pytest.raises(InputError, match="--trace-block-tokens"):
        send(server, trace=path)
    send(server, trace=path, requests=2, trace_block_tokens=32)
    assert shared(*server.measured) == 64


@pytest.mark.parametrize(
    ("first", "second", "unit"),
    [
        ({"chat_id": 1, "timestamp": 2.0}, {"chat_id": 2, "timestamp": 2.25}, None),
        ({"timestamp": 1_750_000_000}, {"timestamp": 1_750_000_000.25}, None),
        ({"timestamp_ms": 0}, {"timestamp_ms": 250}, None),
        ({"timestamp": 0}, {"timestamp": 0.25}, "s"),
    ],
)
def test_timestamps_have_their_unit(server, tmp_path, first, second, unit):
    path = write(tmp_path, row(20, **second), row(20, **first))
    timed = {"trace_speed": 1, "open_loop": True, "trace_time_unit": unit}
    assert send(server, trace=path, requests=2, concurrency=2, **timed)[1].sent_s == [0, 0.25]


def test_timestamps_that_may_be_seconds_are_refused(server, tmp_path):
    path = write(tmp_path, row(20, timestamp=0), row(20, timestamp=1.5))
    with pytest.raises(InputError, match="--trace-time-unit"):
        send(server, trace=path, trace_speed=1)


def test_a_turn_follows_its_parents_answer_after_the_think_time(server, tmp_path):
    path = write(
        tmp_path,
        row(100, session_id="a"),
        row(70, session_id="b"),
        row(30, session_id="a", delay=200),
    )
    point, records = send(server, trace=path, requests=3, concurrency=2)
    assert records.prompt_tokens == [100, 132, 70]
    assert records.sent_s[1] >= records.last_token_s[0] + 0.2
    by_length = {len(one["text"].split()): one for one in server.measured}
    assert shared(by_length[100], by_length[132]) == 100
    assert summarize(point, records).possible_cache_hit_rate == pytest.approx(100 / 302, abs=1e-5)
    assert judge(point, records) == []


def test_children_of_one_chat_wait_for_it_though_they_are_due(server, tmp_path):
    path = write(
        tmp_path,
        row(32, [0, 1], chat_id=5, parent_chat_id=-1, timestamp=0),
        row(64, [0, 1, 2, 3], chat_id=6, parent_chat_id=5, timestamp=0.001),
        row(48, [0, 1, 9], chat_id=7, parent_chat_id=5, timestamp=0.3),
    )
    _, records = send(server, trace=path, requests=3, concurrency=3, trace_speed=1, open_loop=True)
    assert records.prompt_tokens == [32, 64, 48]
    assert records.sent_s[1] >= records.last_token_s[0]
    assert records.sent_s[2] >= 0.3
    assert (records.reusable_tokens, shared(*server.measured[1:])) == (64, 32)


def test_long_sessions_are_sent_whole_and_fill_every_slot(server, tmp_path):
    rows = [row(10 * turn, session_id=name) for name in "abc" for turn in (1, 2, 3)]
    point, records = send(server, trace=write(tmp_path, *rows), requests=2, concurrency=2)
    assert records.prompt_tokens == [10, 20, 30] * 2
    assert judge(point, records) == []


def test_a_field_that_cannot_take_effect_is_refused_by_name(server, tmp_path):
    with pytest.raises(InputError, match=r"rows.json:1: `wait_for`"):
        send(server, trace=write(tmp_path, row(20, wait_for=["x"])))


def test_a_line_without_a_timestamp_among_timed_ones_is_refused(server, tmp_path):
    path = write(tmp_path, row(20, timestamp=500), row(20, timestamp=None))
    with pytest.raises(InputError, match=r"rows.json:2: This line has no `timestamp`"):
        send(server, trace=path, trace_speed=1)
