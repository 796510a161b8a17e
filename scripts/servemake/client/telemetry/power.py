"""Samples GPU power through nvidia-smi, amd-smi or rocm-smi."""

import re
import time
from array import array
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from servemake.client.telemetry.sampling import FollowedCommand

PARTS = 50  # of a point's time; each keeps its mean power
FEWEST_SAMPLES = 20  # with fewer, the edges of a point weigh too much
LONGEST_GAP_S = 5.0
_GPU_COLUMNS = ("index", "gpu", "device")
_POWER_COLUMN = re.compile(r"power\.draw.*|(\w+_)?socket_power|.*package power \(w\)")
_NUMBER = re.compile(r"(?:card)?(\d+(?:\.\d+)?)(?: w)?")
# Seconds between samples; at one second, a load that pulses is misread. AMD's tools start anew for
# each sample.
INTERVALS_S = {"nvidia": 0.1, "amd": 0.5}


def power_command(vendor: str) -> list[str]:
    script = Path(__file__).with_name("power.sh").read_text()
    return ["bash", "-c", script, "power.sh", vendor, str(round(INTERVALS_S[vendor] * 1000))]


def readings(lines: Iterable[str]) -> Iterator[tuple[int, float]]:
    """Yields each GPU's index and watts. A card that says N/A yields nothing."""
    header: list[str] = []
    for line in lines:
        cells = [cell.strip() for cell in line.lower().split(",")]
        if any(map(_POWER_COLUMN.fullmatch, cells)):
            header = cells
            continue
        pairs = zip(header, map(_NUMBER.fullmatch, cells), strict=False)
        numbers = {name: float(match[1]) for name, match in pairs if match}
        gpus = [int(numbers[name]) for name in _GPU_COLUMNS if name in numbers]
        watts = [value for name, value in numbers.items() if _POWER_COLUMN.fullmatch(name)]
        if gpus and watts:
            yield gpus[0], watts[0]


class PowerLog:
    """Samples one node from now until `close`. Each is timed here, so no other clock matters."""

    def __init__(self, command: Sequence[str]) -> None:
        self._samples: dict[int, array[float]] = defaultdict(lambda: array("d"))  # time, watts, ...
        self._command = FollowedCommand(command, self._read)

    @property
    def gpus(self) -> set[int]:
        return set(self._samples)

    def watts(self, gpus: Iterable[int], start: float, end: float) -> NDArray[np.float64] | None:
        """Returns the GPUs' sum in each of PARTS, or None if one was not sampled throughout."""
        moments = start + (np.arange(PARTS * 200) + 0.5) * (end - start) / (PARTS * 200)
        total = np.zeros(PARTS)
        for gpu in gpus:
            samples = self._samples.get(gpu, array("d"))
            first = bisect(range(0, len(samples), 2), start, key=samples.__getitem__)
            times, watts = np.array(samples[2 * max(first - 1, 0) :]).reshape(-1, 2).T
            inside = times[(times >= start) & (times <= end)]
            if len(inside) < FEWEST_SAMPLES or np.diff([start, *inside, end]).max() > LONGEST_GAP_S:
                return None
            total += np.interp(moments, times, watts).reshape(PARTS, -1).mean(axis=1)
        return total

    def close(self) -> None:
        self._command.close()

    def _read(self, output: Iterable[str]) -> None:
        for gpu, watts in readings(output):
            self._samples[gpu].extend((time.time(), watts))
