"""Writes the list of rules: python -m servemake.checks.manual > docs/checks.md"""

from importlib.resources import files

from servemake.checks.table import SECTIONS

_SEVERITY = {"blocks": "error, blocks", "error": "error", "warning": "warning"}


def manual() -> str:
    lines = [(files("servemake.checks") / "data" / "manual.md").read_text(encoding="utf-8")]
    for title, rules in SECTIONS.items():
        lines += [f"### {title}", "", "| Rule | Severity | Finds |", "|---|---|---|"]
        lines += [f"| `{r.name}` | {_SEVERITY[r.weight]} | {r.summary} |" for r in rules]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(manual(), end="")
