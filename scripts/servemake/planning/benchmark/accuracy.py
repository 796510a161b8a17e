"""Turns a recipe's accuracy keys into needle cells and lm-eval tasks."""

from msgspec.structs import replace

from servemake.formats.points import Eval, Needle, Point
from servemake.planning.flags import flag
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.goals import Accuracy, EvalTask, NeedleGrid

NEEDLE_LENGTHS = (1_000, 4_000, 16_000, 32_000, 100_000, 200_000)
ASSUMED_CONTEXT = 16_384
GSM8K = "gsm8k"
GSM8K_SHOTS = 5

# srt-slurm's benchmark types, and the lm-eval task that each one means here.
EVAL_TYPES = {
    "gsm8k": GSM8K,
    "gsm8k-bench": GSM8K,
    "lm-eval": GSM8K,
    "gpqa": "gpqa_diamond_cot_zeroshot",
}
EVAL_KEYS = (
    *("num_examples", "num_shots", "max_tokens", "num_threads", "repeat"),
    *("temperature", "top_p", "top_k"),
)
_CONTEXT_FLAGS = ("max-model-len", "context-length", "max-seq-len", "ctx-size")


def own_points(recipe: Recipe) -> tuple[Point, ...]:
    """Returns the points that the recipe's type and its `benchmark.accuracy` ask for."""
    benchmark = recipe.spec.benchmark
    asked = benchmark.accuracy
    if benchmark.type == "needle" and not asked.needle:
        asked = replace(asked, needle=True)
    points = accuracy_points(asked, context_length(recipe))
    is_replaced = benchmark.type == "lm-eval" and (asked.gsm8k or asked.tasks)
    if benchmark.type not in EVAL_TYPES or benchmark.external or is_replaced:
        return points
    task = EvalTask(
        limit=benchmark.num_examples,
        shots=benchmark.num_shots,
        max_tokens=benchmark.max_tokens,
        concurrency=benchmark.num_threads or EvalTask().concurrency,
    )
    point = replace(
        eval_point(EVAL_TYPES[benchmark.type], task, context_length(recipe)),
        temperature=benchmark.temperature or 0.0,
        top_p=benchmark.top_p or 1.0,
        top_k=benchmark.top_k,
    )
    return (*points, *(replace(point, repeat=n) for n in range(benchmark.repeat or 1)))


def accuracy_points(asked: Accuracy, context: int | None) -> tuple[Point, ...]:
    points: list[Point] = []
    if asked.needle:
        points += needle_points(NeedleGrid() if asked.needle is True else asked.needle, context)
    for name, task in {GSM8K: asked.gsm8k, **asked.tasks}.items():
        if task:
            points.append(eval_point(name, EvalTask() if task is True else task, context))
    return tuple(points)


def needle_points(grid: NeedleGrid, context: int | None) -> list[Needle]:
    lengths = grid.lengths or NEEDLE_LENGTHS
    room = context and context - Needle(length=0, depth=0, chat=grid.chat).answer_tokens
    if room and not grid.lengths:
        lengths = tuple(length for length in lengths if length <= room) or (max(room, 256),)
    return [
        Needle(length=length, depth=depth, chat=grid.chat, pause_s=grid.pause_s)
        for length in sorted(set(lengths))
        for depth in sorted(set(grid.depths))
    ]


def eval_point(name: str, task: EvalTask, context: int | None) -> Eval:
    """The answer's length follows InferenceX."""
    context = context or ASSUMED_CONTEXT
    room = min(context - 4096, 16_384) if context > 4096 else context // 2
    return Eval(
        task=name,
        limit=task.limit,
        shots=GSM8K_SHOTS if task.shots is None and name == GSM8K else task.shots,
        max_tokens=task.max_tokens or room,
        threads=task.concurrency,
    )


def context_length(recipe: Recipe) -> int | None:
    stated = (str(flag(recipe.flags_of(role), *_CONTEXT_FLAGS)) for role in recipe.roles)
    return min((int(text) for text in stated if text.isdecimal() and int(text)), default=None)
