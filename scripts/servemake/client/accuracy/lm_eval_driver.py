# mypy: ignore-errors
"""Runs in lm-eval's own environment, and so imports nothing of servemake.

It loads its task at once, and then tells its size. Each line on stdin asks for
a run, so that lm-eval's slow start costs no GPU time.
"""

import json
import logging
import os
import queue
import signal
import ssl
import sys
import threading
import traceback
from importlib.metadata import version

from lm_eval import simple_evaluate
from lm_eval.models.openai_completions import LocalChatCompletion
from lm_eval.tasks import TaskManager

ANSWERS = os.fdopen(os.dup(1), "w", buffering=1)
ABORTED = ("abort", "error", "cancelled")


class Chat(LocalChatCompletion):
    answered = empty = 0

    def parse_generations(self, outputs, **options):
        for output in outputs if isinstance(outputs, list) else [outputs]:
            # An error that arrives as HTTP 200 must be tried again, and not be marked as wrong.
            message = output["choices"][0]["message"]
            if (reason := output["choices"][0].get("finish_reason")) in ABORTED:
                raise RuntimeError(f"the server ended the request ({reason})")
            texts = map(message.get, ("content", "reasoning_content", "reasoning"))
            message["content"] = next(filter(None, texts), "")
            self.answered += 1
            self.empty += not message["content"]
        signal.alarm(self.timeout)
        say(answered=self.answered)
        return super().parse_generations(outputs, **options)


def without_key(text):
    key = os.environ["OPENAI_API_KEY"]
    return text.replace(key, "<secret>") if key else text


class MaskedLog(logging.Formatter):
    """lm-eval logs each request that failed with its headers."""

    def format(self, record):
        return without_key(super().format(record))


def say(**answer):
    sys.stdout.flush()
    ANSWERS.write(json.dumps(answer, default=float) + "\n")


def load(name, folder):
    manager = TaskManager(include_path=folder, include_defaults=folder is None)
    tasks = manager.load([name])["tasks"]
    if any(task.OUTPUT_TYPE != "generate_until" for task in tasks.values()):
        raise ValueError("it scores likelihoods, which a chat endpoint does not give")
    return manager, [len(task.eval_docs) for task in tasks.values()]


def run(name, manager, request):
    os.environ["no_proxy"] = "*"  # the data is here, and no proxy reaches a node
    trusted = request["authorities"]
    # lm-eval hands this to requests, which takes a path, or to aiohttp, which takes a context.
    if request["model"]["num_concurrent"] > 1:
        kind = "capath" if os.path.isdir(trusted) else "cafile"  # noqa: PTH112
        trusted = ssl.create_default_context(**{kind: trusted})
    model = Chat(
        tokenizer_backend=None,
        tokenized_requests=False,
        verify_certificate=trusted,
        **request["model"],
    )
    signal.alarm(model.timeout)  # a server that has hung would else get five more timeouts
    found = simple_evaluate(
        model=model,
        tasks=[name],
        task_manager=manager,
        apply_chat_template=True,
        fewshot_as_multiturn=False,
        log_samples=True,
        **request["evaluation"],
    )
    signal.alarm(0)
    values, scores, marks = found["results"][name], {}, {}
    for key, value in values.items():
        metric, _, extraction = key.partition(",")
        if extraction and not metric.endswith("_stderr"):
            error = values.get(f"{metric}_stderr,{extraction}")
            scores[key] = value, error if isinstance(error, float) else None
    for sample in sorted(found["samples"].get(name, []), key=lambda one: one["doc_id"]):
        print(json.dumps({key: sample[key] for key in ("doc_id", "filter", "resps", "target")}))
        for metric in sample["metrics"]:
            if isinstance(sample[metric], int | float):
                marks.setdefault(f"{metric},{sample['filter']}", []).append(sample[metric])
    return {
        "scores": scores,
        "marks": marks,
        "samples": sum(count["effective"] for count in found["n-samples"].values()),
        "empty_answers": model.empty,
        "version": version("lm-eval"),
    }


def listen(requests):
    for line in sys.stdin:
        requests.put(json.loads(line))
    os._exit(0)  # whoever asked is gone


def give_up(*_):
    say(error="the server has stopped answering")
    os._exit(1)


def main():
    signal.signal(signal.SIGALRM, give_up)
    os.dup2(2, 1)  # lm-eval prints
    log = logging.StreamHandler()
    log.setFormatter(MaskedLog("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("lm_eval").handlers = [log]
    logging.getLogger("lm_eval").propagate = False
    requests = queue.Queue()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    name, *folder = sys.argv[1:]
    try:
        manager, sizes = load(name, folder[0] if folder else None)
        say(sizes=sizes)
        while True:
            say(records=run(name, manager, requests.get()))
    except Exception as error:
        print(without_key(traceback.format_exc()), file=sys.stderr)
        say(error=without_key(f"{type(error).__name__}: {error}")[:500])
        os._exit(1)


if __name__ == "__main__":
    main()
