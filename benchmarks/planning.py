"""CPU and wall time of `servemake plan`: python -m benchmarks.planning FOLDER..."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 5
PLAN = [sys.executable, "-m", "servemake", "plan", "--json"]
ONLY_PARSE = (
    "import sys, yaml\nfor name in sys.argv[1:]: yaml.safe_load(open(name, encoding='utf-8'))"
)


def timed(command: list[str], status: int) -> tuple[float, float]:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != status:
        sys.exit(done.stderr.decode()[-2000:])
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall


def report(label: str, command: list[str], status: int = 0) -> None:
    cpu, wall = zip(*(timed(command, status) for _ in range(RUNS)), strict=True)
    print(f"{label:44} {statistics.median(cpu):6.2f} s CPU {statistics.median(wall):6.2f} s wall")


def past_limits(recipe: str) -> dict[str, str]:
    aliases = (f"k{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30))
    return {
        "an alias bomb": "k0: &a0 x\n" + "\n".join(aliases),
        "10,000 levels of nesting": "name: " + "[" * 10_000 + "]" * 10_000,
        "a sweep of a billion variants": f"{recipe}\nsweep:\n"
        + "".join(f"  p{n}: {list(range(10))}\n" for n in range(9)),
    }


def report_refusals(command: list[str], recipe: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recipe.yaml")
        for label, text in past_limits(recipe.read_text(encoding="utf-8")).items():
            path.write_text(text, encoding="utf-8")
            report(f"refuse {label}", [*command, str(path)], status=2)


def main(folders: list[str]) -> None:
    files = sorted(path for folder in folders for path in Path(folder).rglob("*.yaml"))
    largest = max(files, key=lambda path: path.stat().st_size)
    report(f"plan {len(files)} files", [*PLAN, *folders])
    report(
        "only parse them with yaml.safe_load", [sys.executable, "-c", ONLY_PARSE, *map(str, files)]
    )
    report("plan the first file", [*PLAN, str(files[0])])
    report("plan the largest file", [*PLAN, str(largest)])
    report_refusals(PLAN, files[0])


if __name__ == "__main__":
    main(sys.argv[1:] or ["recipes"])
