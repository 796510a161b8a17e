"""Reads a model's folder: its architecture, and how many bits its weights take."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from servemake.planning.fit.architecture import Architecture, Config, read_architecture

FOUR_BITS = 4.125  # with the sparsest scales in use
_FOUR_BIT_NAME = re.compile(r"fp4|int4|w4|awq|gptq|bitsandbytes|bnb|4-?bit")
_EIGHT_BIT_NAME = re.compile(r"fp8|int8|w8|e4m3|e5m2|8-?bit")


class Bits(NamedTuple):
    """The bits that each weight takes on the GPU."""

    least: float  # no weight takes fewer
    experts: float
    others: float


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    declared_bits: float = 16  # by its config
    file_bytes: int = 0  # 0 if the weights are not there
    kv_bits: float = 16

    def bits(self, precision: str, loaded_bits: float = 16) -> Bits:
        """`loaded_bits` is what the engine's flags convert unquantised weights to.

        The recipe's `precision` is only a label, so it counts only where the files are missing.
        """
        model = self.architecture
        stored = 8 * self.file_bytes / model.parameters
        if stored < 1:  # no weights, or only pointers to them
            least = min(self.declared_bits, bits_in_name(precision), loaded_bits)
            if least == FOUR_BITS and model.experts:  # such checkpoints quantise only experts
                return Bits(least, 4.5, 8 if self.declared_bits == 8 else 16)
            return Bits(least, least, least)
        least = next((bits for bits in (16, 8, FOUR_BITS) if stored >= 0.98 * bits), stored)
        if least == 16:
            return Bits(loaded_bits, loaded_bits, loaded_bits)
        if loaded_bits < least:
            return Bits(loaded_bits, loaded_bits, least)
        if not model.experts:
            return Bits(least, stored, stored)
        experts = min(stored, 4.5 if least == FOUR_BITS else least)
        rest = 8 * self.file_bytes - experts * model.expert_parameters
        return Bits(least, experts, min(rest / (model.parameters - model.expert_parameters), 16))


def bits_in_name(name: object) -> float:
    """Reads a precision, a dtype or a quantisation method, such as nvfp4 or fp8_e4m3."""
    text = str(name).lower()
    return FOUR_BITS if _FOUR_BIT_NAME.search(text) else 8 if _EIGHT_BIT_NAME.search(text) else 16


@lru_cache(maxsize=256)
def read_checkpoint(folder: Path, overrides: str = "{}") -> Checkpoint | None:
    """`overrides` is the JSON that an engine's flag lays over the config."""
    config, changes = _read_json(folder / "config.json"), json.loads(overrides)
    if isinstance(text := config.get("text_config"), dict):
        inner = changes.pop("text_config", None)
        changes["text_config"] = text | changes | (inner if isinstance(inner, dict) else {})
    config |= changes
    if not (architecture := read_architecture(config)):
        return None
    is_resized = architecture != read_architecture(_read_json(folder / "config.json"))
    exported = _read_json(folder / "hf_quant_config.json").get("quantization")
    return describe_checkpoint(config, exported, 0 if is_resized else _file_bytes(folder))


def describe_checkpoint(
    config: Config, exported: object = None, file_bytes: int = 0
) -> Checkpoint | None:
    if not (architecture := read_architecture(config)):
        return None
    text = {**config, **(config.get("text_config") or {})}
    found = exported or text.get("quantization_config")
    quantization = found if isinstance(found, dict) else {}
    names = [quantization.get(key) for key in ("quant_method", "quant_algo")]
    sizes = re.findall(r'"(?:num_)?bits": ([1-8])\b', json.dumps(quantization))
    bits = min([bits_in_name([*names, text.get("expert_dtype")]), *map(int, sizes)])
    if quantization and bits == 16:  # an unknown method
        bits = FOUR_BITS
    has_fp8_cache = quantization.get("kv_cache_quant_algo") or quantization.get("kv_cache_scheme")
    bits = FOUR_BITS if bits == 4 else bits
    return Checkpoint(architecture, bits, file_bytes, kv_bits=8 if has_fp8_cache else 16)


def _read_json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _file_bytes(folder: Path) -> int:
    """Some folders hold the weights twice, in two formats. Engines load one of them."""
    with suppress(OSError):
        for pattern in ("model*.safetensors", "*.safetensors", "pytorch_model*.bin"):
            if size := sum(file.stat().st_size for file in folder.glob(pattern)):
                return size
    return 0
