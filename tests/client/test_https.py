"""Every client trusts the same authorities, and takes no proxy."""

import json
import os
import socket
from contextlib import closing

import pytest
from msgspec.structs import replace

from servemake.client.accuracy.evals import Evaluator
from servemake.client.endpoint import Endpoint
from servemake.client.http.target import AUTHORITY_VARIABLES, Target
from servemake.errors import InputError
from servemake.formats.points import Eval

pytestmark = pytest.mark.parametrize("server", ["https"], indirect=True)


@pytest.fixture
def trust(server, monkeypatch):
    """Moves the server's authority to another variable, and names a proxy that refuses."""

    def through(variable):
        authority = os.environ["SSL_CERT_FILE"]
        for name in (*AUTHORITY_VARIABLES, "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, authority)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield through


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("load", "--isl 64 --osl 2 --concurrency 1 --requests 1 --metrics {}", {"preemptions": 1}),
        ("search", "--isl 64 --osl 2 --max-concurrency 1 --rounds 1", {"failed": 0}),
        ("needle", "--lengths 0.3K --depths 50", {"result": "found", "prompt_tokens": 300}),
    ],
)
def test_a_private_authority_serves_each_command(
    server, trust, command, variable, name, options, expected
):
    trust(variable)
    [row] = command(server.url, options.format(f"{server.url}/metrics"), name=name).rows
    assert expected.items() <= row.items()


def test_a_missing_authority_is_named(server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "/absent.pem")
    with pytest.raises(InputError, match=r"/absent\.pem"):
        Target(server.url)


def test_lm_eval_trusts_it_too_and_logs_no_key(server, trust, need, tmp_path, monkeypatch):
    trust("CURL_CA_BUNDLE")
    monkeypatch.setenv("SERVEMAKE_API_KEY", "open-sesame")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setattr("servemake.client.accuracy.evals.RETRIES", 1)
    for split in ("test", "train"):
        (tmp_path / f"{split}.jsonl").write_text(json.dumps({"question": "?", "answer": "#### 2"}))

    point = Eval(task="gsm8k", dataset=str(tmp_path), shots=0, max_tokens=8, threads=1)

    def run(threads):
        endpoint = Endpoint(url=server.url, model="fake")
        return evaluator.run(endpoint, replace(point, threads=threads), lambda *_: None)

    python = str(need("lm_eval").with_name("python"))
    with (tmp_path / "log").open("wb") as log:
        evaluator = Evaluator(python, point, log, offline=True)
    with closing(evaluator):
        assert [run(threads).scores["exact_match,strict-match"][0] for threads in (1, 2)] == [1, 1]
        server.refusal = 403, {"error": "open-sesame is not allowed"}
        assert "403" in run(2).error
    assert "<secret> is not allowed" in (tmp_path / "log").read_text()
    assert "open-sesame" not in (tmp_path / "log").read_text()
