"""These rules check a file's text: repeated keys, addresses and comments."""

import re
from collections.abc import Iterator, Sequence

from servemake.checks.finding import Problem
from servemake.checks.rules.names import GPU
from servemake.checks.subjects import File, Paragraph, Subject
from servemake.masking.secrets import known_tokens
from servemake.recipes.yaml.blocks import Place
from servemake.recipes.yaml.reader import Duplicate

_PRIVATE = re.compile(
    r"(?<![\w.-])(?<!==)(?:10\.\d{1,3}|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d{1,3}\.\d{1,3}"
    r"(?![\w-]|\.\d)|\.(?:corp|internal|intranet|lan)(?=:\d|/|\.[a-z]+\.com\b)"
)
_RELATIVE_POINTER = re.compile(
    r"(?<![\w/.:$}-])\.\./[\w./*+-]*[\w/*]|(?<![\w/.])\./[\w./*+-]+\.ya?ml"
)
_NAMED_POINTER = re.compile(r"(?i)\bsee\s+(?:also\s+)?`?(\w[\w./*+-]*\.ya?ml)")
_ELSEWHERE = re.compile(r"(?i)upstream|srt-slurm|branch|\bPR\b|https?:|repo")
_COMPARES = re.compile(
    r"\b(?:from|match\w*|mirror\w*|like|unlike|than|as|vs|adapt\w*|ported|copi\w+|based|derived|"
    r"for|to|of|not|beats|need)\W+(?:[\w#'.-]+\W+){0,2}$"
)
_OTHER_RECIPE = re.compile(r"\s(?:[\w-]+\s)?(?:arm|recipes|sibling|counterpart|value)\b")
_NOT_A_NUMBER = r"(?<![\w.=/x~+-])"
_ROLE_COUNT = re.compile(
    _NOT_A_NUMBER + r"(\d{1,3})\s(?:wide\s)?(prefill|decode)(?:\s(nodes?|workers?)\b|(?=\s[(+]))"
)
# "The 1p1d" is some other deployment.
_WORKERS = re.compile(r"(?<!\bthe\s)(?<![\w.*/-])(\d{1,3})p[:+]?(\d{1,3})d(?![\w/'])")
_TOTAL = re.compile(
    _NOT_A_NUMBER + r"(\d{1,3})\snodes?\s(?:in\s)?total|(?:\.\s|total:?\s)(\d{1,3})\snodes?[.,]"
)


def duplicate_key(file: File) -> Iterator[Problem]:
    return lost_values(file.document.duplicates)


def lost_values(duplicates: Sequence[Duplicate]) -> Iterator[Problem]:
    for key, first, second, differs in duplicates:
        if differs:
            cause = f"`{key}` is already set on line {first.line}, to another value that is lost."
            yield Problem(second, f"{cause} Remove one of them.")


def private_address(file: File) -> Iterator[Problem]:
    if not any(mark in file.text for mark in ("10.", "192.", "172.", ".corp", ".int", ".lan")):
        return
    for number, line in enumerate(file.text.split("\n"), 1):
        if "." in line and _PRIVATE.search(line):
            yield Problem(
                Place(str(file.path), number),
                "this private address fits one cluster and should not be published. Use a "
                "placeholder such as {node_ip}, or move it to the site file.",
            )


def secret_in_text(file: File) -> Iterator[Problem]:
    """In a recipe only the comments are searched, since another rule checks its values."""
    lines = enumerate(() if file.subjects else file.text.split("\n"), 1)
    parts = [Paragraph(Place(str(file.path), number), line) for number, line in lines]
    for part in parts or file.paragraphs:
        for offset in known_tokens(part.text):
            message = "this line holds a credential. Remove it, and revoke it if it was shared."
            yield Problem(part.place_of(offset), message)


def dead_pointer(file: File) -> Iterator[Problem]:
    folders = file.path.absolute().parents
    for paragraph in file.paragraphs:
        pointers = [(m.start(), m[0], 1) for m in _RELATIVE_POINTER.finditer(paragraph.text)]
        if not _ELSEWHERE.search(paragraph.text):
            named = _NAMED_POINTER.finditer(paragraph.text)
            pointers += [(match.start(1), match[1], len(folders)) for match in named]
        for offset, target, reach in pointers:
            if not any(file.exists(folder, target) for folder in folders[:reach]):
                message = f"the comment points to `{target}`, which does not exist. Correct it."
                yield Problem(paragraph.place_of(offset), message)


def comment_gpu(file: File) -> Iterator[Problem]:
    types = " ".join(sorted({subject.spec.resources.gpu_type for subject in file.subjects}))
    own = set(re.findall(GPU, types.lower()))
    for paragraph in file.paragraphs if own else ():
        text = _RELATIVE_POINTER.sub(lambda path: " " * len(path[0]), paragraph.text).lower()
        named = list(re.finditer(GPU, text))
        if any(match[1] in own or _OTHER_RECIPE.match(text, match.end()) for match in named):
            continue
        for match in named:
            if not _compares(text, match):
                yield Problem(
                    paragraph.place_of(match.start()),
                    f"the comment speaks of {match[0]}, but this recipe is for {types}. If it was "
                    "copied along, correct or remove it.",
                )


def comment_topology(file: File) -> Iterator[Problem]:
    for paragraph in file.paragraphs:
        yield from wrong_counts(paragraph, file.subjects)


def wrong_counts(paragraph: Paragraph, subjects: Sequence[Subject]) -> Iterator[Problem]:
    """A statement holds if it is true of any variant."""
    text, wrong = paragraph.text.lower(), []
    if not any(pattern.search(text) for pattern in (_ROLE_COUNT, _WORKERS, _TOTAL)):
        return
    contexts = [subject.context for subject in subjects if subject.context]
    if not contexts or len(contexts) < len(subjects):
        return
    counts: dict[str, set[int]] = {"prefill": set(), "decode": set(), "total": set()}
    for context in contexts:
        counts["total"] |= {context.placement.nodes, len(context.placement.worker_nodes)}
        for name, role in context.recipe.roles.items():
            nodes = {node for w in context.placement.workers if w.role == name for node in w.nodes}
            counts.setdefault(name, set()).update((role.workers, len(nodes)))
    for match in _ROLE_COUNT.finditer(text):
        wrong += [match] * (int(match[1]) not in counts[match[2]])
    pairs = list(_WORKERS.finditer(text))
    if not any(int(m[1]) in counts["prefill"] and int(m[2]) in counts["decode"] for m in pairs):
        wrong += pairs[:1]
    wrong += [m for m in _TOTAL.finditer(text) if int(m[1] or m[2]) not in counts["total"]]
    roles = " + ".join(f"{role.workers} {name}" for name, role in contexts[0].recipe.roles.items())
    for match in wrong:
        if not _compares(text, match):
            said = " ".join(match[0].strip(".,").split())
            yield Problem(
                paragraph.place_of(match.start(match.lastindex or 0)),
                f'the comment says "{said}", but the recipe has {roles} on '
                f"{contexts[0].placement.nodes} node(s). Correct it.",
            )


def _compares(text: str, match: re.Match[str]) -> bool:
    return bool(_COMPARES.search(text[max(0, match.start() - 60) : match.start()]))
