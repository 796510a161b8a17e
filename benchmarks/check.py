"""Time of `servemake check`, and what it catches: python -m benchmarks.check CORPUS"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.mutations import KINDS, try_mutations
from benchmarks.planning import report, report_refusals

CHECK = [sys.executable, "-m", "servemake", "check", "--json"]
MUTATIONS = 100 * len(KINDS)


def time_it(corpus: Path) -> None:
    files = sorted(corpus.rglob("*.yaml"))
    largest = max(files, key=lambda path: path.stat().st_size)
    fullest = Counter(path.parent for path in files).most_common(1)[0][0]
    report(f"check {len(files)} files", [*CHECK, str(corpus)], status=1)
    lenient = [*CHECK, "--fail-on", "error"]
    report("check the first file", [*lenient, str(files[0])])
    report("check one file of the fullest folder", [*lenient, str(min(fullest.glob("*.yaml")))])
    report("check the largest file", [*lenient, str(largest)])
    report_refusals(CHECK, files[0])


def mutate(corpus: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        outcomes = list(try_mutations(corpus, Path(folder), MUTATIONS, seed=1))
    caught = Counter(outcome.kind for outcome in outcomes if outcome.is_caught)
    for kind in KINDS:
        print(f"{kind:44} {caught[kind]:6} of {MUTATIONS // len(KINDS)}")
    print(f"{'all':44} {caught.total():6} of {MUTATIONS}")


if __name__ == "__main__":
    time_it(Path(sys.argv[1]))
    mutate(Path(sys.argv[1]))
