"""Reads a tokenizer that ships as tiktoken's table of ranks, as Kimi's does."""

import ast
import base64
from pathlib import Path
from typing import Any

from servemake.client.prompts.chat_template import read_config
from servemake.errors import InputError

FILES = ("tiktoken.model", "*.tiktoken")
CODE = "tokenization_*.py"


def read_tiktoken(folder: Path) -> Any:
    """Returns a tiktoken.Encoding, or None if the folder lacks the ranks or their pattern."""
    path = next((path for name in FILES for path in sorted(folder.glob(name))), None)
    if not path or not (pattern := _split_pattern(folder)):
        return None
    import tiktoken

    added = read_config(folder / "tokenizer_config.json").get("added_tokens_decoder") or {}
    try:
        pairs = (line.split() for line in path.read_bytes().splitlines() if line.strip())
        ranks = {base64.b64decode(token): int(rank) for token, rank in pairs}
        special = {token["content"]: int(number) for number, token in added.items()}
        if len(set(ranks.values())) != len(ranks) or any(
            bytes([n]) not in ranks for n in range(256)
        ):
            raise ValueError("it is incomplete")
        return tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"This is not a table of tiktoken: {error}.", path) from None


def _split_pattern(folder: Path) -> str:
    """The pattern is in the model's own code, which is parsed and never run."""
    for path in sorted(folder.glob(CODE)):
        try:
            tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).lower() == "pat_str":
                match node.value:
                    case ast.Constant(str(pattern)):
                        return pattern
                    case ast.Call(args=[ast.List(parts)]):  # "|".join([...])
                        texts = [part.value for part in parts if isinstance(part, ast.Constant)]
                        return "|".join(map(str, texts))
    return ""
