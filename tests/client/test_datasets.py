import pytest

from servemake.client.load.limits import check_point
from servemake.errors import InputError
from servemake.formats.points import Load
from tests.client.files import send, write

ASKED = [{"role": "user", "content": "Why?"}]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Why?", "expected_output_len": 7, "prompt_len": 2},
        {"input": {"messages": ASKED, "max_tokens": 7, "num_tokens": 2}},
        {"custom_id": "a", "method": "POST", "body": {"messages": ASKED, "max_tokens": "7"}},
        {"Text": "Why?", "sampling_params": {"max_new_tokens": 7}, "category": "science"},
    ],
)
def test_a_row_sets_its_output_length(server, tmp_path, row):
    _, records = send(server, dataset=write(tmp_path, row), osl=3)
    assert records.output_tokens == [7]
    assert server.measured[0]["text"].endswith("\nWhy?")


@pytest.mark.parametrize("as_array", [False, True])
def test_sharegpt_ends_on_the_users_turn(server, tmp_path, as_array):
    turns = [
        {"from": who, "value": text} for who, text in zip(["human", "gpt"] * 2, "abcd", strict=True)
    ]
    answered = {"messages": [*ASKED, {"role": "assistant", "content": "Because."}]}
    rows = {"id": "x", "conversations": turns}, {"conversations": []}, answered
    send(server, dataset=write(tmp_path, *rows, as_array=as_array), osl=3, requests=2)
    roles = [[message["role"] for message in one["messages"]] for one in server.measured]
    assert roles == [["user", "assistant", "user"], ["user"]]


def test_a_rows_parameters_reach_the_server(server, tmp_path):
    row = {"prompt": "Why?", "system": "Be brief.", "temperature": 0.7, "tools": [{"type": "f"}]}
    send(server, dataset=write(tmp_path, row), osl=3)
    (sent,) = server.measured
    assert (sent["temperature"], sent["tools"]) == (0.7, [{"type": "f"}])
    assert [message["role"] for message in sent["messages"]] == ["system", "user"]


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"image": "cat.png"}, "`image`"),
        ({"messages": [{"role": "user", "content": None}], "prompt": None}, "A message"),
        ({"n": 4}, "`n`"),
        ({"session_id": "a"}, "`session_id`"),
        ({"model": "other"}, "`model`"),
        ({"max_tokens": 5, "output_len": 6}, "`output_len`"),
    ],
)
def test_a_field_that_cannot_take_effect_is_refused_by_name(tmp_path, extra, named):
    path = write(tmp_path, {"prompt": "a", "model": "m"}, {"prompt": "b"} | extra)
    with pytest.raises(InputError, match=f"rows.json:2: {named}"):
        check_point(Load(isl=0, osl=3, concurrency=1, requests=1, dataset=path))


def test_quoted_sampling_parameters_are_sent_as_numbers_and_others_are_refused(server, tmp_path):
    row = {"prompt": "Hello", "max_tokens": "4", "temperature": "0.7", "top_k": 20.0}
    send(server, dataset=write(tmp_path, row))
    (request,) = server.measured
    assert [repr(request[name]) for name in ("temperature", "top_k")] == ["0.7", "20"]
    with pytest.raises(InputError, match=r"rows.json:1: .*temperature"):
        send(server, dataset=write(tmp_path, row | {"temperature": "n/a"}))
