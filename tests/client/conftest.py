import json
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from benchmarks.load_client import build_pacer, serve
from servemake.client.load import run
from tests.programs import MODEL


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/metrics":
            self.send_text(200, f"vllm:num_preemptions_total {len(self.server.requests)}\n")
        else:
            self.send_json(200, {"data": [{"id": "fake", "owned_by": self.server.owner}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body["text"] = body.get("prompt") or "".join(m["content"] for m in body["messages"])
        body |= {"at": time.monotonic(), "port": self.client_address[1], "path": self.path}
        body["authorization"] = self.headers["Authorization"]
        self.server.requests.append(body)
        if not body.get("stream") and not self.server.refusal:
            usage = {"prompt_tokens": self.server.count(body["text"])}
            choice = {"index": 0, "message": {"content": f"{body['text']} #### 2"}}
            self.send_json(200, {"choices": [choice], "usage": usage})
            return
        if self.server.refusal:
            self.send_json(*self.server.refusal)
            return
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in self.server.answer(body):
            line = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    def send_json(self, status, value):
        self.send_text(status, json.dumps(value))

    def send_text(self, status, text):
        content = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class FakeServer(ThreadingHTTPServer):
    """Remembers each request. Tests replace `answer`, or the settings that it uses."""

    request_queue_size = 256
    owner = "tests"
    refusal = None
    ttft_s = 0.05
    gap_s = 0
    usage_delay_s = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []

    def count(self, text):
        return len(text.split())

    def answer(self, body):
        time.sleep(self.ttft_s)
        for number in range(body["max_tokens"]):
            time.sleep(self.gap_s if number else 0)
            choice = {"text": " ok"} if "prompt" in body else {"delta": {"content": " ok"}}
            yield {"choices": [choice]}
        time.sleep(self.usage_delay_s)
        usage = {"prompt_tokens": self.count(body["text"]), "completion_tokens": body["max_tokens"]}
        yield {"choices": [], "usage": usage}
        yield "[DONE]"

    @property
    def measured(self):
        """Without the probes, which ask for one token."""
        return [request for request in self.requests if request["max_tokens"] > 1]


@pytest.fixture(autouse=True)
def _forget_servers(monkeypatch):
    """Ports are reused between tests."""
    monkeypatch.setattr(run, "_server_scales", {})


@pytest.fixture
def server(request, tmp_path, monkeypatch):
    with FakeServer() as fake:
        if getattr(request, "param", None) == "https":
            import trustme

            authority = trustme.CA()
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.cert_pem.write_to_path(tmp_path / "ca.pem")
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            fake.socket = context.wrap_socket(fake.socket, server_side=True)
            fake.url = fake.url.replace("http", "https")
        threading.Thread(target=fake.serve_forever, args=(0.01,), daemon=True).start()
        yield fake
        fake.shutdown()


@pytest.fixture(scope="session")
def pacer_program(shared, need, tmp_path_factory):
    need("cc")
    return build_pacer(shared / "tools/pacer.c", tmp_path_factory.mktemp("pacer"))


@pytest.fixture
def pacer(pacer_program):
    with ExitStack() as stack:
        yield lambda options="": stack.enter_context(serve(pacer_program, *options.split()))


@pytest.fixture
def command():
    def run(url, options, before=(), name="load"):
        arguments = [sys.executable, "-m", "servemake", name, url, "--json", *options.split()]
        result = subprocess.run([*before, *arguments], capture_output=True, text=True)
        assert "Traceback" not in result.stderr, result.stderr
        result.rows = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run


@pytest.fixture(scope="session")
def real_model(need):
    need("llama-server")
    return MODEL


@pytest.fixture(scope="session")
def real_count(real_model):
    tokenizer = Tokenizer.from_file(str(Path(real_model, "tokenizer.json"))).compile()
    return lambda text: len(tokenizer.encode(text).ids)
