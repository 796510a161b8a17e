import socket

import pytest

from benchmarks.load_client import read_truth
from benchmarks.load_engine import llama_server

SMALL = "--isl 64 --osl 8 --concurrency 2 --requests 4"


@pytest.mark.parametrize("chat", ["", "--chat"])
@pytest.mark.parametrize(
    ("fault", "outcome"), [("cut", "cut"), ("error", "errored"), ("short", "short")]
)
def test_failures_equal_the_referees_count(pacer, command, fault, outcome, chat):
    url = pacer(f"--{fault}-every 7 --itl-ms 2")
    result = command(url, f"--isl 64 --osl 32 --concurrency 10 --requests 40 {chat}")
    [row] = result.rows
    assert (row["requests"], row["failed"]) == (40, read_truth(url)[outcome])
    assert (row["valid"], result.returncode) == (False, 1)


@pytest.mark.parametrize("tokens", [1, 3, 50])
def test_tpot_is_the_referees_however_many_tokens_an_event_has(pacer, command, tokens):
    url = pacer(f"--tokens-per-chunk {tokens} --itl-ms 5")
    [row] = command(url, "--isl 64 --osl 200 --concurrency 8 --requests 16").rows
    assert row["tpot_p50_ms"] == pytest.approx(read_truth(url)["tpot_ms"]["p50"], rel=0.02)
    assert (row["failed"], row["osl_mean"]) == (0, 200)


def test_each_concurrency_is_a_point(server, command):
    server.owner, server.ttft_s = "servemake-simulator", 0.3
    result = command(
        f"{server.url}/v1/", "--isl 64 --osl 8 --concurrency 1,2 --requests 2 --gpus 4"
    )
    assert result.returncode == 0
    assert [(row["concurrency"], row["simulated"]) for row in result.rows] == [(1, True), (2, True)]
    assert result.rows[0]["total_tok_s_per_gpu"] == result.rows[0]["total_tok_s"] / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--concurrency 0", "concurrency must be from 1"),
        ("--concurrency 1x2", "--concurrency takes numbers"),
        ("--requests 99999999999", "requests must be from 1 to 1,000,000"),
        ("--rate nan", "rate must be above 0"),
        ("--prefix 64", "shared prefix"),
        ("--tokenizer /absent", "no tokenizer at /absent"),
        ("--trace-speed 2", "options need --trace"),
        ("--burstiness 0.5", "need --rate"),
        ("--rate 1 --arrivals constant --burstiness 0.5", "have no --burstiness"),
        ("--dataset FILE", "leave out --isl"),
        ("--dataset /absent", "/absent: There is no such file"),
    ],
)
def test_bad_usage_sends_nothing(server, command, tmp_path, options, message):
    (file := tmp_path / "prompts.jsonl").write_text('{"prompt": "Hello"}')
    result = command(server.url, f"{SMALL} {options}".replace("FILE", str(file)))
    assert (result.returncode, server.requests) == (2, [])
    assert message in result.stderr


def test_engine_counters_leave_out_the_warm_up(server, command):
    [row] = command(server.url, f"{SMALL} --warmup 3 --metrics {server.url}/metrics").rows
    assert row["preemptions"] == 4  # this server counts each request as one


def test_a_wrong_metrics_url_is_told_before_any_load(server, command):
    result = command(server.url, f"{SMALL} --metrics {server.url}/other")
    assert (result.returncode, server.requests) == (2, [])


def test_a_closed_port_is_an_error(command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = command(f"http://127.0.0.1:{unused.getsockname()[1]}", SMALL)
    assert result.returncode == 2
    assert "Cannot reach" in result.stderr


def test_the_soft_file_limit_is_raised_and_the_hard_one_named(pacer, command):
    url, options = pacer(), "--isl 8 --osl 2 --concurrency 200 --requests 200"
    soft = command(url, options, before=["sh", "-c", 'ulimit -Sn 100; exec "$@"', "sh"])
    hard = command(url, options, before=["sh", "-c", 'ulimit -n 100; exec "$@"', "sh"])
    assert soft.rows[0]["failed"] == 0
    assert "the hard limit (ulimit -Hn) is 100" in hard.stderr


@pytest.fixture(scope="module")
def llama(real_model):
    with llama_server() as url:
        yield url


@pytest.mark.parametrize(
    "options",
    ["", "--chat", "--tokenizer {}", "--tokenizer {} --chat", "--tokenizer {} --chat-template"],
)
def test_a_real_engine_counts_what_was_asked(llama, real_model, command, options):
    [row] = command(llama, f"{SMALL} --requests 2 {options.format(real_model)}").rows
    assert (row["failed"], row["isl_mean"], row["osl_mean"]) == (0, 64, 8)
