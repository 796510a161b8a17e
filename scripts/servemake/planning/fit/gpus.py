"""Lists the memory and speed of each type of GPU."""

import re
from typing import NamedTuple

GIB = 2**30


class Gpu(NamedTuple):
    memory_gib: float  # of the usual model, as its driver reports it
    most_memory_gib: float  # of the largest model that goes by this name
    bandwidth_tb_s: float
    bf16_tflops: float  # dense


GPUS = {
    "a10": Gpu(22.5, 24, 0.6, 125),
    "a10g": Gpu(22.5, 24, 0.6, 70),
    "a100": Gpu(80, 80, 2.0, 312),
    "l4": Gpu(22.5, 24, 0.3, 121),
    "l40": Gpu(45, 48, 0.86, 181),
    "l40s": Gpu(45, 48, 0.86, 362),
    "h20": Gpu(95.6, 141, 4.0, 148),
    "h100": Gpu(79.6, 79.6, 3.35, 989),
    "h100nvl": Gpu(93.6, 93.6, 3.9, 835),
    "h800": Gpu(79.6, 79.6, 3.35, 989),
    "h200": Gpu(140.4, 140.4, 4.8, 989),
    "gh200": Gpu(95.6, 144, 4.0, 989),
    "b200": Gpu(179.1, 179.1, 7.7, 2250),
    "gb200": Gpu(185, 185, 8.0, 2500),
    "b300": Gpu(268.6, 268.6, 8.0, 2250),
    "gb300": Gpu(277.5, 279, 8.0, 2500),
    "mi300x": Gpu(192, 192, 5.3, 1307),
    "mi308x": Gpu(192, 192, 5.3, 232),
    "mi325x": Gpu(256, 256, 6.0, 1307),
    "mi350x": Gpu(288, 288, 8.0, 2300),
    "mi355x": Gpu(288, 288, 8.0, 2500),
}


def find_gpu(gpu_type: str) -> Gpu | None:
    """Accepts names such as H100, h100-nvl and a100_40gb. A size in the name wins."""
    name = gpu_type.lower().replace("h100-nvl", "h100nvl").replace("h100_nvl", "h100nvl")
    gpu = next((GPUS[word] for word in re.findall(r"[a-z0-9]+", name) if word in GPUS), None)
    if gpu and (size := re.search(r"(?<![a-z0-9])(\d{2,3})gb?\b", name)):
        return gpu._replace(memory_gib=int(size[1]), most_memory_gib=int(size[1]))
    return gpu
