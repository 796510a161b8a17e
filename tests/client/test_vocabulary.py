import base64
import json

import pytest
from tokenizers import Tokenizer

from servemake.client.prompts.tokenizer import prompt_kind, resolve_tokenizer
from tests.client.files import send

PATTERN = [r" ?\p{L}+", r" ?\p{N}+", r" ?[^\s\p{L}\p{N}]+", r"\s+"]


def test_prompts_draw_from_the_whole_vocabulary(server, real_model, real_count):
    server.count = real_count
    _, records = send(server, real_model, isl=8192, osl=2, requests=24, concurrency=8)
    tokenizer = Tokenizer.from_file(str(real_model / "tokenizer.json")).compile()
    distinct = [set(tokenizer.encode(one["text"]).ids) for one in server.measured]
    assert records.prompt_tokens == [8192] * 24
    assert min(map(len, distinct)) > 7000
    assert len(set().union(*distinct)) > 0.8 * tokenizer.get_vocab_size()


@pytest.fixture
def ranks(real_model, tmp_path):
    """A model's folder in Kimi's layout."""
    words = json.loads((real_model / "vocab.json").read_text())
    spelt = (word.replace("Ġ", " ") for word in words)
    tokens = [bytes([n]) for n in range(256)] + [w.encode() for w in spelt if w.isascii()]
    table = {token: rank for rank, token in enumerate(dict.fromkeys(tokens))}
    lines = (b"%s %d" % (base64.b64encode(token), rank) for token, rank in table.items())
    (tmp_path / "tiktoken.model").write_bytes(b"\n".join(lines))
    code = f"raise SystemExit\nclass T:\n    pat_str = '|'.join({PATTERN!r})\n"
    (tmp_path / "tokenization_toy.py").write_text(code)
    return table


def test_a_tiktoken_model_gets_exact_prompts_of_many_tokens(server, ranks, tmp_path):
    import tiktoken

    own = tiktoken.Encoding("", pat_str="|".join(PATTERN), mergeable_ranks=ranks, special_tokens={})
    server.count = lambda text: len(own.encode(text))
    folder = resolve_tokenizer(str(tmp_path))
    _, records = send(server, folder, isl=4000, osl=2, requests=3)
    assert (records.prompt_tokens, records.counted_by) == ([4000] * 3, "tokenizer")
    assert len(set(own.encode(server.measured[0]["text"]))) > 3500
    assert (prompt_kind(folder), prompt_kind(None)) == ("whole vocabulary", "three-letter words")
