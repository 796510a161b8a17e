import os
import socket
import subprocess
import sys
import time

import pytest
import requests


class Network:
    """Processes on loopback addresses, all ended with the test."""

    def __init__(self, folder):
        self.folder = folder
        self.logs = {}

    def port(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    def run(self, argv, **env):
        log = self.folder / f"{len(self.logs)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [str(word) for word in argv],
                env={**os.environ, **{name: str(value) for name, value in env.items()}},
                stdout=file,
                stderr=file,
            )
        self.logs[process] = log
        return process

    def simulate(self, *argv, **env):
        return self.run([sys.executable, "-m", "servemake.simulator", *argv], **env)

    def log(self, process):
        return self.logs[process].read_text()

    def wait(self, url, until=lambda response: response.ok, timeout=40):
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                if until(response := requests.get(url, timeout=5)):
                    return response
            except requests.ConnectionError:
                pass
            time.sleep(0.05)
        pytest.fail(f"{url} never got ready:\n" + "\n".join(map(self.log, self.logs)))

    def complete(self, url, **fields):
        body = {"model": "m", "prompt": "a b c", "max_tokens": 5, **fields}
        return requests.post(f"{url}/v1/completions", json=body, timeout=20)

    def stream(self, url):
        return self.complete(url, stream=True, stream_options={"include_usage": True}).text

    def metric(self, url, fragment):
        lines = requests.get(f"{url}/metrics", timeout=5).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if fragment in line and line[0] != "#")


@pytest.fixture
def net(tmp_path):
    network = Network(tmp_path)
    yield network
    for process in network.logs:
        process.kill()
        process.wait()
