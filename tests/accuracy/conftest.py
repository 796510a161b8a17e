import json
import subprocess
import sys

import pytest

from tests.programs import MODEL
from tests.simulator.conftest import net  # noqa: F401


@pytest.fixture
def serve(net):  # noqa: F811
    def start(*flags, **env):
        port = net.port()
        net.simulate("vllm", "serve", "m", "--port", port, *flags, SERVEMAKE_SIM_SPEED=20, **env)
        net.wait(f"http://127.0.0.1:{port}/health")
        return f"http://127.0.0.1:{port}"

    return start


@pytest.fixture
def real_url(net, need):  # noqa: F811
    port = net.port()
    flags = f"--port {port} --ctx-size 4096 --parallel 2 --threads 1 --no-cache-prompt".split()
    net.run([need("llama-server"), "--model", MODEL / "model.gguf", "--alias", MODEL.name, *flags])
    net.wait(f"http://127.0.0.1:{port}/health")
    return f"http://127.0.0.1:{port}"


@pytest.fixture
def servemake():
    """The exit status and the JSON lines of a command."""

    def run(*arguments):
        command = [sys.executable, "-m", "servemake", *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    return run
