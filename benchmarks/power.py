"""Sampled GPU power against the card's own energy counter, under a load that comes and goes.

python -m benchmarks.power    (needs an NVIDIA GPU, and torch for the load)
"""

import ctypes
import time

import torch

from servemake.client.telemetry.power import PowerLog, power_command

# Seconds in all, and of each stretch of work and of rest.
LOADS = ((20, 20, 0), (20, 1.3, 0.7), (5, 5, 0), (20, 0.05, 0.03))


def counter_joules(nvml: ctypes.CDLL) -> float:
    device, millijoules = ctypes.c_void_p(), ctypes.c_ulonglong()
    assert nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)) == 0
    assert nvml.nvmlDeviceGetTotalEnergyConsumption(device, ctypes.byref(millijoules)) == 0
    return millijoules.value / 1000


def main() -> None:
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    nvml.nvmlInit_v2()
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    log = PowerLog(power_command("nvidia"))
    print(torch.cuda.get_device_name())
    for seconds, work_s, rest_s in LOADS:
        time.sleep(3)
        before, start = counter_joules(nvml), time.time()
        while time.time() < start + seconds:
            until = time.time() + work_s
            while time.time() < until:
                matrix @ matrix
                torch.cuda.synchronize()
            time.sleep(rest_s)
        end, counted = time.time(), counter_joules(nvml) - before
        sampled = log.watts([0], start, end).mean() * (end - start)
        print(
            f"{seconds} s, {work_s} s on, {rest_s} s off: "
            f"{sampled:.0f} J, counter {counted:.0f} J, {sampled / counted - 1:+.1%}"
        )
    log.close()


if __name__ == "__main__":
    main()
