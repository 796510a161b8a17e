"""Applies an item's SYNTHETIC_ACCEPTANCE to its recipe, as InferenceX's launcher does."""

import json

from servemake.errors import InputError
from servemake.recipes.catalogs.master_spec import Run
from servemake.recipes.yaml.blocks import Block, find_value

SETTINGS = SWITCH, LENGTH = "SYNTHETIC_ACCEPTANCE", "SYNTHETIC_ACCEPTANCE_LENGTH"


def apply(run: Run, written: Block) -> None:
    """`written` is a recipe in schema 2. Its engines then accept a fixed number of draft tokens."""
    if run.settings.get(SWITCH, "").strip().lower() != "true":
        return
    try:
        length = float(run.settings.get(LENGTH, ""))
    except ValueError:
        length = 0
    if not 1 <= length < 1000:
        raise InputError(f"{SWITCH} needs {LENGTH}, a number of 1 or more.")
    roles = [role for role in written["roles"].values() if isinstance(role, Block)]
    if run.entry.framework.endswith("sglang"):
        for role in roles:
            for name, value in (
                ("LEN", f"{length:g}"),
                ("METHOD", "match-expected"),
                ("TOKEN_MODE", "real-draft-token"),
            ):
                role.child("env").put(f"SGLANG_SIMULATE_ACC_{name}", value, run.place)
        return
    drafting = [
        (role["args"], key)
        for role in roles
        for key in ("speculative-config", "speculative_config")
        if find_value(role, "args", key)
    ]
    if not drafting or not run.entry.framework.endswith("vllm"):
        raise InputError(f"{SWITCH} needs SGLang, or vLLM with a `speculative-config`.")
    for args, key in drafting:
        try:
            config = dict(json.loads(args[key]) if isinstance(args[key], str) else args[key])
        except (ValueError, TypeError):
            raise InputError(f"{SWITCH} needs a JSON object as `{key}`.") from None
        config |= {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": length}
        args[key] = json.dumps(config, separators=(",", ":"))
