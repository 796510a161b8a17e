"""Lets our client and a peer measure one real engine in turns, to see whether they agree.

envs/install-llama.sh; envs/install-load-clients.sh
python -m benchmarks.load_engine
"""

import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

from benchmarks.load_client import print_row, watch
from benchmarks.load_peers import CLIENTS, ENVS, Run

MODEL = ENVS / "models/SmolLM2-135M-Instruct"
RUN = Run(1, 12, isl=128, osl=32, model="smol", tokenizer=str(MODEL))


@contextmanager
def llama_server(more="--ctx-size 1024 --parallel 2"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --alias smol {more}"
    command = [ENVS / "llama/bin/llama-server", "--model", MODEL / "model.gguf", *options.split()]
    with subprocess.Popen([*command, "--threads", "1", "--log-disable"]) as engine:
        try:
            url = f"http://127.0.0.1:{port}"
            while not is_healthy(url):
                if engine.poll() is not None:
                    raise RuntimeError("llama-server did not start")
                time.sleep(0.1)
            yield url
        finally:
            engine.kill()


def is_healthy(url):
    with suppress(OSError), urlopen(f"{url}/health", timeout=5):
        return True
    return False


def main():
    print_row("Client", "TTFT p50 ms", "TPOT p50 ms")
    with llama_server() as url:
        for client in "servemake", "vllm", "servemake":
            command, report = CLIENTS[client]
            with tempfile.TemporaryDirectory() as folder:
                watch(command(url, RUN), Path(folder))
                told = report(Path(folder))
            print_row(client, f"{told.ttft_p50_ms:.0f}", f"{told.tpot_p50_ms:.1f}")


if __name__ == "__main__":
    main()
