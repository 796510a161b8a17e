import os
import time

import pytest

from servemake.client.telemetry.power import PowerLog, power_command, readings

OUTPUTS = {
    "nvidia-smi": "index, power.draw.instant [W]\n0, 512.50\n1, [N/A]\n2, 70.00\n",
    "amd-smi": "gpu,socket_power,gfx_voltage,power_management\n0,512.5,N/A,ENABLED\n"
    "1,N/A,N/A,ENABLED\n2,70,N/A,ENABLED\n",
    "rocm-smi": "device,Average Graphics Package Power (W),Current Socket Graphics Package Power "
    "(W)\ncard0,N/A,512.5\ncard1,N/A,N/A\ncard2,70.0,N/A\n",
}


@pytest.mark.parametrize("tool", OUTPUTS)
def test_each_tool_is_read(tool):
    lines = ["WARNING: 1, 2", *OUTPUTS[tool].splitlines()]
    assert list(readings(lines)) == [(0, 512.5), (2, 70.0)]


@pytest.mark.parametrize("tool", ["amd-smi", "rocm-smi"])
def test_a_sum_needs_every_gpu(tool, tmp_path, monkeypatch):
    (tmp_path / tool).write_text(f"#!/bin/sh\nprintf '{OUTPUTS[tool]}'\n")
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    log, start = PowerLog([*power_command("amd")[:-1], "20"]), time.time()
    while log.watts([0, 2], start, time.time()) is None and time.time() < start + 30:
        time.sleep(0.1)
    log.close()
    assert log.watts([0, 2], start, time.time()).mean() == pytest.approx(582.5)
    assert log.watts([0, 1], start, time.time()) is None
    assert log.watts([0], start, time.time() + 60) is None
