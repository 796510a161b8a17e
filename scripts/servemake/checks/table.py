"""Lists every rule, with its name, its severity, its scope and a summary."""
# ruff: noqa: E501

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from servemake.checks.finding import Problem
from servemake.checks.rules import (
    changelog,
    fit,
    flags,
    load,
    master,
    mori,
    names,
    pairs,
    policy,
    siblings,
    sizes,
    text,
)
from servemake.recipes.loading import layout_of

Kind = Literal["recipe", "file", "folder", "entry", "changelog"]
Applies = Callable[[Any], object]
Finder = Callable[[Any], Iterable[Problem]]


class Scope(NamedTuple):
    """Says what a rule's function is given, and when it is called at all."""

    kind: Kind
    applies: Applies = lambda subject: True


class Rule(NamedTuple):
    name: str
    weight: Literal["blocks", "error", "warning"]
    finds: dict[Scope, Finder]
    summary: str


RECIPE, FILE, FOLDER, ENTRY = Scope("recipe"), Scope("file"), Scope("folder"), Scope("entry")
PLACED = Scope("recipe", lambda subject: subject.context)
PLANNED = Scope("recipe", lambda subject: subject.is_planned)
PAIR = Scope("recipe", lambda subject: len(subject.recipe.roles) == 2)
ONE_ROLE = Scope("recipe", lambda subject: len(subject.recipe.roles) == 1)
PLACED_PAIR = Scope("recipe", lambda subject: subject.context and len(subject.recipe.roles) == 2)
LOAD = Scope("recipe", lambda subject: subject.is_load)
SPECULATIVE = Scope("recipe", lambda subject: subject.speculative)
FITTED = Scope("recipe", lambda subject: subject.fits)
SGLANG = Scope("recipe", lambda subject: subject.engine == "sglang")
MORI, ONE_KV_HEAD = Scope("recipe", mori.uses_mori), Scope("recipe", mori.has_one_kv_head)
RECIPE_FILE = Scope("file", lambda file: file.subjects)
PUBLISHED = Scope("file", lambda file: layout_of(file.document.data) != "other")  # no site file
LOG, LOG_WITH_BASE = Scope("changelog"), Scope("changelog", lambda log: log.base)
LOG_WITH_KEYS = Scope("changelog", lambda log: log.keys)

# Reading and planning find these.
UNREADABLE = Rule(
    "unreadable", "blocks", {}, "A file cannot be opened, is no text, or is past a limit."
)
INVALID = Rule(
    "invalid", "blocks", {}, "Broken YAML, an unknown key, or a value of the wrong type."
)
UNPLANNABLE = Rule(
    "unplannable", "blocks", {}, "No launch can be planned, as when two processes want one port."
)
BAD_SILENCE = Rule(
    "bad-silence", "warning", {}, "A silencing comment lacks its rule or its reason."
)

# fmt: off
SECTIONS: dict[str, list[Rule]] = {
    "Files": [
        UNREADABLE,
        INVALID,
        UNPLANNABLE,
        Rule("duplicate-key", "error", {FILE: text.duplicate_key, RECIPE: flags.two_spellings}, "A key is set twice, to different values."),
        Rule("no-effect", "warning", {PLANNED: flags.no_effect}, "A key changes nothing here."),
        BAD_SILENCE,
    ],
    "GPUs and nodes": [
        Rule("too-few-gpus", "blocks", {RECIPE: sizes.too_few_gpus}, "The parallel sizes need more GPUs than a worker has, by its engine's arithmetic."),
        Rule("idle-gpus", "blocks", {RECIPE: sizes.idle_gpus, PLACED: sizes.part_used_node}, "A worker holds GPUs that it does not use, which per-GPU figures would count."),
        Rule("indivisible-sizes", "blocks", {RECIPE: sizes.indivisible_sizes}, "An expert, attention or context size does not divide the tensor-parallel size."),
        Rule("too-few-nodes", "blocks", {RECIPE: sizes.too_few_nodes}, "The workers do not fit their nodes."),
        Rule("idle-nodes", "error", {PLACED: sizes.idle_nodes}, "A node gets no worker."),
        Rule("node-size", "warning", {RECIPE: sizes.node_size}, "More GPUs a node than machines of that type have."),
    ],
    "Model and GPUs": [
        Rule("weights-memory", "blocks", {FITTED: fit.weights_memory}, "The weights alone outgrow the memory that the engine may use."),
        Rule("request-memory", "blocks", {FITTED: fit.request_memory}, "The weights leave no room for the KV cache of one request."),
        Rule("indivisible-heads", "blocks", {FITTED: fit.indivisible_heads}, "The attention heads or KV heads do not divide by the tensor-parallel size."),
        Rule("indivisible-experts", "blocks", {FITTED: fit.indivisible_experts}, "The experts do not divide by the expert-parallel size."),
        Rule("model-context", "blocks", {FITTED: fit.model_context}, "Requests, or the engine's context length, outgrow the model's context."),
        Rule("kv-capacity", "warning", {FITTED: fit.kv_capacity}, "A concurrency is beyond the requests that the KV cache holds."),
    ],
    "Load": [
        Rule("context-length", "blocks", {LOAD: load.context_length}, "Requests outgrow the context: ISL for prefill, ISL + OSL for decode."),
        Rule("prompts-file", "blocks", {LOAD: load.prompts_file}, "A dataset or trace cannot be read, or has a field that cannot be sent."),
        Rule("decode-capacity", "warning", {LOAD: load.decode_capacity}, f"A concurrency is over {load.OVERBOOKING} times what decode runs at once."),
        Rule("repeated-concurrency", "warning", {LOAD: load.repeated_concurrency}, "A concurrency is listed twice."),
        Rule("chat-template", "error", {SPECULATIVE: load.chat_template}, "Speculative decoding is measured without the chat template."),
        Rule("speculation-off", "warning", {RECIPE: load.speculation_off}, "Draft settings lack their algorithm, or only prefill has them."),
        Rule("unknown-benchmark", "warning", {RECIPE: load.unknown_benchmark}, "`gsm8k-bench`, which srt-slurm does not know."),
        Rule("eager-decode", "warning", {PAIR: load.eager_decode}, "Decode runs without CUDA graphs."),
    ],
    "Prefill and decode": [
        Rule("kv-type-mismatch", "blocks", {PAIR: pairs.kv_type}, "They differ in the KV cache's type."),
        Rule("block-size-mismatch", "blocks", {PAIR: pairs.block_size}, "They differ in block or page size."),
        Rule("model-mismatch", "blocks", {PAIR: pairs.model}, "They differ in model, served name or quantization."),
        Rule("connector-mismatch", "blocks", {PAIR: pairs.connector}, "They have no KV transport in common."),
        Rule("wrong-role", "blocks", {PAIR: pairs.wrong_role}, "One is given the other's mode or `kv_role`."),
        Rule("missing-role", "blocks", {ONE_ROLE: pairs.missing_role}, "There is only one of the two."),
        Rule("bootstrap-port", "blocks", {PLACED_PAIR: flags.bootstrap_port}, "A recipe's own bootstrap port is not the router's, or is taken twice."),
    ],
    "Flags": [
        Rule("malformed-json", "blocks", {RECIPE: flags.malformed_json}, "A flag's JSON cannot be parsed."),
        Rule("flag-form", "blocks", {RECIPE: flags.flag_form}, "A quoted `true` for a switch, a dashed TensorRT-LLM key, or several words passed as one."),
        Rule("launch-flag", "blocks", {PLACED: flags.launch_flag}, "A recipe's own node count, node rank or frontend port overrides the planner's."),
        Rule("out-of-range", "blocks", {RECIPE: flags.flag_range}, "A memory share above 1, or a port above 65535."),
        Rule("misspelt-flag", "warning", {RECIPE: flags.misspelt_flag}, "A flag or variable is one slip away from a known one."),
        Rule("unfilled-placeholder", "warning", {RECIPE: flags.unfilled_placeholder}, "Nothing fills a `{name}`."),
        Rule("incompatible", "blocks", {RECIPE: policy.incompatible}, "A setting needs another version or a patch."),
    ],
    "Sizing": [
        Rule("mori-prefill-buffer", "blocks", {MORI: mori.prefill_buffer}, "MoRI's buffer is smaller than the prefill chunk of one DP rank."),
        Rule("mori-decode-buffer", "warning", {MORI: mori.decode_buffer}, "MoRI's buffer is tied to the dispatch cap, set for all roles, or too small for the graph batches."),
        Rule("small-prefill-chunk", "warning", {SGLANG: mori.small_chunk}, f"DP attention leaves each rank under {mori.SMALLEST_CHUNK} tokens of the chunk."),
        Rule("dp-attention-required", "blocks", {ONE_KV_HEAD: mori.dp_attention}, "DeepSeek-V4-Flash runs without DP attention."),
    ],
    "Names and comments": [
        Rule("name-topology", "warning", {RECIPE: names.topology}, "The name or file name claims other workers or sizes."),
        Rule("name-precision", "warning", {RECIPE: names.precision}, "The name, path or model claims another precision."),
        Rule("name-gpu", "warning", {RECIPE: names.gpu_type}, "The name or path claims another GPU."),
        Rule("name-speculative", "warning", {RECIPE: names.speculative}, "The name or path claims another speculative setting."),
        Rule("name-lengths", "warning", {LOAD: names.lengths}, "The name or path claims other lengths."),
        Rule("comment-pointer", "warning", {FILE: text.dead_pointer}, "A comment points to a file that does not exist."),
        Rule("comment-topology", "warning", {RECIPE_FILE: text.comment_topology, ENTRY: master.comments}, "A comment states other worker or node counts."),
        Rule("comment-gpu", "warning", {RECIPE_FILE: text.comment_gpu}, "A comment speaks of another GPU, and not in comparison."),
    ],
    "Images and policy": [
        Rule("floating-image", "warning", {RECIPE: policy.floating_image, ENTRY: master.floating_image}, "An image tag or a Dynamo source can move."),
        Rule("sibling-image", "warning", {FOLDER: siblings.sibling_image}, f"The image differs from that of all its {siblings.FEWEST_AGREEING} or more siblings."),
        Rule("sibling-dynamo", "warning", {FOLDER: siblings.sibling_dynamo}, "The Dynamo pin differs from that of all its siblings."),
        Rule("upstream-image", "warning", {RECIPE: policy.upstream_image, ENTRY: master.upstream_image}, "A vLLM image is not from `vllm/`, or an SGLang image not from `lmsysorg/`."),
        Rule("model-override", "error", {RECIPE: policy.model_override}, "An override removes layers, experts or other work of the model."),
        Rule("faked-work", "warning", {RECIPE: policy.faked_work}, "Simulated routing, a forced acceptance length, dummy weights or a fake transfer."),
        Rule("secret", "error", {RECIPE: policy.secret, FILE: text.secret_in_text}, "A credential is written in the file."),
        Rule("private-address", "warning", {PUBLISHED: text.private_address}, "A private address or host is written in the file."),
    ],
    "Master configs": [
        Rule("master-recipe", "error", {ENTRY: master.missing_recipe}, "An item's recipe or its variant does not exist."),
        Rule("master-image", "error", {ENTRY: master.image}, "A recipe runs another image than its entry names."),
        Rule("master-dynamo", "error", {ENTRY: master.dynamo}, "The recipes of one key pin different Dynamo builds."),
        Rule("master-workers", "error", {ENTRY: master.workers}, "Item and recipe differ in workers."),
        Rule("master-sizes", "error", {ENTRY: master.parallel_sizes}, "Item and recipe differ in GPUs a worker, `dp-attn` or `ep`."),
        Rule("master-load", "error", {ENTRY: master.load}, "Item and recipe differ in concurrencies or lengths."),
        Rule("master-speculative", "error", {ENTRY: master.speculative}, "Key, `spec-decoding` and the engine's flags disagree."),
    ],
    "Changelogs": [
        Rule("changelog-entry", "error", {LOG: changelog.entry_form}, "An entry lacks a field, or has an unknown one."),
        Rule("changelog-link", "error", {LOG: changelog.link}, "`pr-link` is a placeholder."),
        Rule("changelog-key", "error", {LOG_WITH_KEYS: changelog.unknown_key}, "A new entry names no existing key. Without `--base`, the last entry is the new one."),
        Rule("changelog-history", "error", {LOG_WITH_BASE: changelog.history}, "With `--base`: it did not only grow at its end."),
        Rule("changelog-missing", "error", {LOG_WITH_BASE: changelog.missing_entry}, "With `--base`: a changed deployment has no new entry."),
    ],
}
# fmt: on

RULES = {rule.name: rule for rules in SECTIONS.values() for rule in rules}
SILENCEABLE = [name for name, rule in RULES.items() if rule.finds]
