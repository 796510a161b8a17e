import json
import shutil
from itertools import combinations

import numpy as np
import pytest

from servemake.client.endpoint import Endpoint
from servemake.client.load.run import prepare, run_load
from servemake.client.prompts.random_text import Scale, common_pool
from servemake.client.prompts.requests import RandomRequests, RequestStyle
from servemake.client.prompts.tokenizer import resolve_tokenizer
from servemake.client.run_options import RunOptions
from servemake.errors import InputError
from servemake.formats.points import Load
from servemake.metrics.verdict import judge
from tests.client.files import shared, write

STYLE = RequestStyle(
    model="m", pool=common_pool(), scale=Scale(), chat_endpoint=False, template=None
)


def point(**settings):
    return Load(**{"isl": 100, "osl": 4, "concurrency": 2, "requests": 6} | settings)


def measure(server, tokenizer=None, salt="one", **settings):
    endpoint = Endpoint(url=server.url, model="fake", tokenizer=tokenizer and str(tokenizer))
    return run_load(endpoint, point(**settings), RunOptions(salt=salt))


def texts(server):
    return [request["text"] for request in server.measured]


@pytest.mark.parametrize("chat_template", [False, True])
def test_prompts_have_the_exact_length(server, real_model, real_count, chat_template):
    server.count = real_count
    records = measure(server, real_model, isl=8192, range_ratio=0.8, chat_template=chat_template)
    assert records.prompt_tokens == records.asked_prompt_tokens
    assert all(6553 <= count <= 8192 for count in records.prompt_tokens)
    assert records.template == ("jinja" if chat_template else "none")
    assert all(text.endswith("assistant\n") == chat_template for text in texts(server))


@pytest.mark.parametrize("count", [len, lambda text: len(text.split()) + 30])
def test_without_a_tokenizer_the_servers_count_is_learnt(server, count):
    server.count = count
    records = measure(server, isl=1000)
    assert records.prompt_tokens == [1000] * 6


def test_a_wrong_tokenizer_makes_the_point_invalid(server, real_model):
    server.count = len
    assert "prompt lengths were off" in str(judge(point(), measure(server, real_model)))


def test_the_models_own_encoder_runs_only_where_remote_code_is_trusted(
    server, real_model, tmp_path
):
    shutil.copy(real_model / "tokenizer.json", tmp_path)
    (tmp_path / "encoding").mkdir()
    (tmp_path / "encoding/encoding_v4.py").write_text(
        "def encode_messages(messages, thinking_mode):\n"
        "    return '<user>' + messages[0]['content'] + '<bot>'\n"
    )
    assert measure(server, tmp_path, chat_template=True).template == "chat endpoint"
    assert not any("<user>" in text for text in texts(server))
    server.requests.clear()
    trusting = Endpoint(
        url=server.url, model="fake", tokenizer=str(tmp_path), trusts_remote_code=True
    )
    assert run_load(trusting, point(chat_template=True), RunOptions()).template == "model encoder"
    assert all(text.startswith("<user>") for text in texts(server))


def test_a_template_that_we_lack_is_left_to_the_chat_endpoint(server, real_model):
    for tokenizer, custom in (None, None), (real_model, "deepseek_v4"):
        records = measure(server, tokenizer, chat_template=True, custom_tokenizer=custom)
        assert records.template == "chat endpoint"
    assert {request["path"] for request in server.requests} == {"/v1/chat/completions"}


def test_no_prompt_starts_like_another(server):
    measure(server, warmup=4)
    measure(server, warmup=4, salt="two")
    assert len(texts(server)) == 20
    assert max(shared(a, b) for a, b in combinations(server.measured, 2)) < 8


def test_prompts_repeat_when_asked(server):
    measure(server, repeat_prompts=True)
    measure(server, repeat_prompts=True, salt="two")
    assert len(set(texts(server))) == 6


def test_a_shared_prefix_has_the_chosen_length(server):
    assert measure(server, prefix_tokens=60).prompt_tokens == [100] * 6
    assert {shared(a, b) for a, b in combinations(server.measured, 2)} == {60}


def test_later_turns_hold_the_conversation_so_far(server):
    records = measure(server, turns=3, concurrency=1, requests=5)
    assert [len(request["messages"]) for request in server.measured] == [1, 3, 5, 1, 3]
    assert server.measured[1]["messages"][1] == {"role": "assistant", "content": " ok" * 4}
    assert records.errors == [None] * 5


def test_a_file_of_prompts_is_cycled_without_repeating(server, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": "7"}
    path = tmp_path / "prompts.jsonl"
    path.write_text(f'\ufeff{{"prompt": "Grüße"}}\r\n\r\n{json.dumps(chat)}')
    records = measure(server, isl=0, dataset=str(path), concurrency=1)
    assert records.output_tokens == [4, 7] * 3
    assert [text.split("\n")[1] for text in set(texts(server))].count("Grüße") == 3


def test_a_trace_keeps_its_timing_and_what_prompts_share(server, tmp_path):
    trace = write(
        tmp_path,
        {"timestamp": 5000, "input_length": 1200, "output_length": 2, "hash_ids": [0, 1, 2]},
        {"timestamp": 5600, "input_length": 1100, "output_length": 3, "hash_ids": [0, 1, 3]},
    )
    records = measure(server, trace=trace, trace_speed=2, open_loop=True, requests=2)
    assert (records.prompt_tokens, records.output_tokens) == ([1200, 1100], [2, 3])
    assert records.sent_s == [0, 0.3]
    assert shared(*server.measured) == 1024


@pytest.mark.parametrize(("arrivals", "variation"), [("constant", 0), ("poisson", 1), ("gamma", 2)])
def test_arrivals_have_their_rate_and_spread(arrivals, variation):
    load = point(requests=20_000, arrivals=arrivals, burstiness=0.25)
    gaps = np.diff(RandomRequests(load, STYLE, "").due_s(50))
    assert gaps.mean() == pytest.approx(0.02, rel=0.05)
    assert gaps.std() / gaps.mean() == pytest.approx(variation, abs=0.1)


def test_a_bad_line_is_named_before_the_server_is_up(tmp_path):
    path = write(tmp_path, {"prompt": "a"}, {"question": "b"})
    with pytest.raises(InputError, match=r"rows.json:2: A line needs `prompt`"):
        prepare(Endpoint(url="", model="m"), [point(dataset=path)])


def test_a_folder_without_tokenizer_files_resolves_to_nothing(real_model, tmp_path):
    assert resolve_tokenizer(str(real_model)) == str(real_model)
    assert resolve_tokenizer(str(tmp_path)) is None
    assert resolve_tokenizer("/models/absent") is None
