"""Counts a model's parameters and its KV cache from its config.json."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Config = Mapping[str, Any]

# Other types may hold weights or a cache that these formulas miss, so nothing is said of them.
KNOWN_TYPES = {
    *("llama", "mistral", "mixtral", "phi3", "gpt2", "gpt_oss", "nemotron_h"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_5", "qwen3_5_moe"),
    *("deepseek_v2", "deepseek_v3", "deepseek_v32", "deepseek_v4", "kimi_k2"),
    *("glm4_moe", "glm_moe_dsa", "minimax_m2", "minimax_m3", "gemma2", "gemma3", "gemma4"),
}
_GPT2_NAMES = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
}
_NEMOTRON_LAYERS = {"M": "mamba", "*": "full_attention"}


class Mixer(NamedTuple):
    """The part of a layer that mixes tokens: attention, or a recurrent state."""

    parameters: float
    kv_heads: int = 1  # a cache with fewer heads than ranks is copied
    values_per_token: float = 0  # of one head
    window: int | None = None
    fixed_values: float = 0  # of one head, for each request
    state_bytes: float = 0  # for each request, split over the ranks


@dataclass(frozen=True)
class Architecture:
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int  # 1 for latent attention
    experts: int
    experts_per_token: int
    context: int | None
    mixers: Counter[Mixer]
    embedding_parameters: float
    dense_parameters: float  # of dense MLPs and shared experts
    expert_parameters: float

    @property
    def attention_parameters(self) -> float:
        return sum(mixer.parameters * count for mixer, count in self.mixers.items())

    @property
    def parameters(self) -> float:
        shared = self.embedding_parameters + self.attention_parameters + self.dense_parameters
        return shared + self.expert_parameters

    def cache_bytes(self, tokens: float, ranks: int, value_bytes: float) -> float:
        """The cache of one request, on each of the `ranks` GPUs that split the heads."""
        total = 0.0
        for mixer, count in self.mixers.items():
            values = mixer.values_per_token * min(tokens, mixer.window or tokens)
            heads = max(mixer.kv_heads / ranks, 1)
            total += count * heads * (values + mixer.fixed_values) * value_bytes
            total += count * mixer.state_bytes / ranks
        return total


def read_architecture(config: Config) -> Architecture | None:
    """Returns None for an unknown type of model, or a config that lacks one of its sizes."""
    try:
        text = {**config, **(config.get("text_config") or {})}
        text = {_GPT2_NAMES.get(k, k): value for k, value in text.items() if value is not None}
        text["model_type"] = text["model_type"].removesuffix("_text")
        found = _architecture(text) if text["model_type"] in KNOWN_TYPES else None
        return found if found and min(found.layers, found.heads, found.kv_heads) > 0 else None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        return None


def _architecture(config: Config) -> Architecture:
    layers, hidden = int(config["num_hidden_layers"]), int(config["hidden_size"])
    heads = int(config["num_attention_heads"])
    if layers > 10_000:
        raise ValueError(layers)
    experts = _first(config, "n_routed_experts", "num_local_experts", "num_experts")
    dense, routed = _mlp_parameters(config, layers, experts)
    is_tied = config.get("tie_word_embeddings", config["model_type"].startswith(("gemma", "gpt2")))
    kv_heads = int(config.get("num_key_value_heads", heads))
    return Architecture(
        layers=layers,
        hidden_size=hidden,
        heads=heads,
        kv_heads=1 if "kv_lora_rank" in config else kv_heads,
        experts=experts,
        experts_per_token=_first(config, "num_experts_per_tok", "top_k_experts"),
        context=_context(config),
        mixers=Counter(filter(None, (_mixer(config, layer) for layer in range(layers)))),
        embedding_parameters=int(config["vocab_size"]) * hidden * (1 if is_tied else 2),
        dense_parameters=dense,
        expert_parameters=routed,
    )


def _first(config: Config, *names: str) -> int:
    return next((int(config[name]) for name in names if name in config), 0)


def _context(config: Config) -> int | None:
    """The longest context that an engine derives from the config."""
    length = _first(config, "max_position_embeddings")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    trained = rope.get("original_max_position_embeddings", length)
    longest = max(length, trained * rope.get("factor", 1), _first(config, "model_max_length"))
    return int(longest) if length else None


def _mlp_parameters(config: Config, layers: int, experts: int) -> tuple[float, float]:
    """Returns the parameters of the dense MLPs with the shared experts, and of routed experts."""
    hidden = config["hidden_size"]
    if config["model_type"] == "gpt2":
        return layers * 2 * hidden * config.get("n_inner", 4 * hidden), 0
    matrices = 2 if config["model_type"] == "nemotron_h" else 3
    width = _first(config, "dense_intermediate_size", "intermediate_size")
    expert_width = _first(config, "moe_intermediate_size", "intermediate_size")
    shared_width = _first(
        config, "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size"
    ) or expert_width * _first(config, "n_shared_experts")
    if pattern := config.get("hybrid_override_pattern"):
        dense, sparse = pattern[:layers].count("-"), pattern[:layers].count("E")
    else:
        sparse = max(layers - _first(config, "first_k_dense_replace"), 0) if experts else 0
        sparse //= config.get("decoder_sparse_step", 1)
        sparse -= len(config.get("mlp_only_layers", ()))
        dense = layers if config.get("enable_moe_block") else layers - sparse
    expert_input = config.get("moe_latent_size", hidden)
    return (
        matrices * hidden * (dense * width + sparse * shared_width),
        matrices * expert_input * expert_width * experts * sparse,
    )


def _layer_type(config: Config, layer: int) -> str | None:
    if types := config.get("layer_types"):
        return str(types[layer])
    if pattern := config.get("hybrid_override_pattern"):
        return _NEMOTRON_LAYERS.get(pattern[layer])
    if interval := config.get("full_attention_interval"):
        return "linear_attention" if (layer + 1) % interval else "full_attention"
    period = {"gemma2": 2, "gemma3": 6}.get(config["model_type"])
    is_global = period and (layer + 1) % config.get("sliding_window_pattern", period) == 0
    has_window = "sliding_window" in config and config.get("use_sliding_window", True)
    return "sliding_attention" if has_window and not is_global else "full_attention"


def _mixer(config: Config, layer: int) -> Mixer | None:
    if config["model_type"] == "deepseek_v4":
        return _compressed_attention(config, config["compress_ratios"][layer])
    if "kv_lora_rank" in config:
        return _latent_attention(config)
    match _layer_type(config, layer):
        case "full_attention":
            return _attention(config, None)
        case "sliding_attention":
            return _attention(config, int(config["sliding_window"]))
        case "linear_attention":
            keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
            values = config["linear_num_value_heads"] * config["linear_value_head_dim"]
            return _recurrent(config, keys, values, config["linear_key_head_dim"])
        case "mamba":
            keys = config["n_groups"] * config["ssm_state_size"]
            values = config["mamba_num_heads"] * config["mamba_head_dim"]
            return _recurrent(config, keys, values, config["ssm_state_size"])
        case None:
            return None
        case unknown:
            raise ValueError(unknown)


def _attention(config: Config, window: int | None) -> Mixer:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    size, kv_heads = config.get("head_dim", hidden // heads), config.get("num_key_value_heads")
    if window is None:
        size = config.get("global_head_dim", size)
        kv_heads = config.get("num_global_key_value_heads", kv_heads)
    kv_heads = kv_heads or heads
    query_matrices = 3 if config.get("attn_output_gate") else 2
    parameters = hidden * size * (query_matrices * heads + 2 * kv_heads)
    return Mixer(parameters, kv_heads, values_per_token=2 * size, window=window)


def _latent_attention(config: Config) -> Mixer:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    rank, rope = config["kv_lora_rank"], config["qk_rope_head_dim"]
    plain, value = config["qk_nope_head_dim"], config["v_head_dim"]
    query_rank = config.get("q_lora_rank", 0)
    query = hidden * query_rank + (query_rank or hidden) * heads * (plain + rope)
    key_value = hidden * (rank + rope) + rank * heads * (plain + value)
    index = config.get("index_head_dim", 0) / 2  # a sparse model's indexer keeps 8-bit keys
    return Mixer(query + key_value + heads * value * hidden, values_per_token=rank + rope + index)


def _compressed_attention(config: Config, ratio: int) -> Mixer:
    """DeepSeek-V4 keeps a short window whole, and one entry for every `ratio` earlier tokens."""
    hidden, size = config["hidden_size"], config["head_dim"]
    width, output_rank = config["num_attention_heads"] * size, config["o_lora_rank"]
    parameters = (hidden + width) * config["q_lora_rank"] + hidden * size
    parameters += (width + config["o_groups"] * hidden) * output_rank
    entry = size + (config["index_head_dim"] if ratio == 4 else 0)
    return Mixer(
        parameters,
        values_per_token=entry / ratio if ratio else 0,
        fixed_values=config["sliding_window"] * size,
    )


def _recurrent(config: Config, keys: int, values: int, state_size: int) -> Mixer:
    kernel = _first(config, "linear_conv_kernel_dim", "conv_kernel")
    dtype = config.get("mamba_ssm_dtype") or config.get("mamba_ssm_cache_dtype")
    state = values * state_size * (4 if dtype == "float32" else 2)
    return Mixer(
        config["hidden_size"] * (2 * keys + 3 * values),
        state_bytes=state + (2 * keys + values) * (kernel - 1) * 2,
    )
