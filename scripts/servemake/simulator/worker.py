"""Simulates an engine that does prefill, decode or both."""

import asyncio
import math
from collections import Counter

from servemake.simulator import kv
from servemake.simulator.command import EngineCommand, log
from servemake.simulator.completion import COMPLETION_PATHS, Completion, model_list
from servemake.simulator.faults import OUT_OF_MEMORY, Fault, crash
from servemake.simulator.metrics import exposition
from servemake.simulator.profiler import Profiler
from servemake.simulator.scheduler import Costs, Scheduler, Sequence
from servemake.simulator.server import Exchange, RequestError, Routes, answer
from servemake.simulator.text import prompt_words


class SimulatedWorker:
    def __init__(self, command: EngineCommand, fault: Fault, engine: str, port: int) -> None:
        self.engine = engine
        self.fault = fault
        self.port = port
        self.address = command.address
        self.model = command.model
        self.role = command.role
        self.context_length = command.number("max-model-len", "context-length")
        self.scheduler = Scheduler(Costs.of(command))
        self._profiler = Profiler(command)
        self.shelf = kv.Shelf()
        self.counts: Counter[str] = Counter()

    def routes(self) -> Routes:
        about = {
            "model_path": self.model,
            "served_model_name": self.model,
            "is_generation": True,
            "disaggregation_mode": "null" if self.role == "agg" else self.role,
            "dp_size": 1,
            "version": "simulated",
        }
        about_paths = ("/server_info", "/get_server_info", "/model_info", "/get_model_info")
        health_paths = ("/health", "/health_generate", "/live", "/ping")
        return {
            **dict.fromkeys(COMPLETION_PATHS, self._complete),
            **dict.fromkeys((*about_paths, "/version"), answer(lambda: about)),
            **dict.fromkeys(health_paths, answer(lambda: {"status": "ready"})),
            "/v1/models": answer(lambda: model_list(self.model)),
            "/metrics": answer(self._metrics),
            "/tokenize": _tokenize,
            **self._profiler.routes(),
            kv.PATH: self.shelf.hand_over,
        }

    async def _complete(self, exchange: Exchange) -> None:
        is_corrupt = self.fault.name in ("garbage", "corrupt-kv")
        completion = Completion(exchange, self.model, self.fault.number if is_corrupt else math.inf)
        if self.role == "prefill":
            completion.length = 1
        total = completion.prompt_tokens + completion.length
        if self.context_length and total > self.context_length + (self.role == "prefill"):
            limit = f"This model's maximum context length is {self.context_length} tokens."
            raise RequestError(400, f"{limit} However, you requested {total} tokens.")
        self.counts.update(received=1, in_flight=1)
        try:
            completion.begin()
            await self._generate(completion)
        finally:
            self.counts["in_flight"] -= 1

    async def _generate(self, completion: Completion) -> None:
        received = self.counts["received"]
        if self.fault.strikes("die-after", received):
            crash("RuntimeError: CUDA error: an illegal memory access was encountered")
        if self.fault.strikes("oom-above", self.counts["in_flight"]):
            crash(OUT_OF_MEMORY)
        if self.fault.strikes("stall-after", received):
            await asyncio.Event().wait()
        prompt = completion.prompt_tokens
        transferred = self.role == "decode" and await self._receive_kv(completion)
        silent = self.role != "prefill" and self.fault.strikes("no-tokens", received)
        if not silent:
            await self.scheduler.generate(
                Sequence(
                    prompt, 0 if transferred else prompt, completion.length, completion.on_tokens
                )
            )
        self.counts.update({"finished": 1, "transferred" if transferred else "computed": prompt})
        is_prefill = self.role == "prefill"
        extra = self.shelf.offer(completion.body, self.address, self.port) if is_prefill else {}
        completion.finish(0 if silent else completion.length, extra)

    async def _receive_kv(self, completion: Completion) -> bool:
        if (source := kv.source_of(completion.body)) is None:
            return False
        cause = await kv.pull(*source)
        if self.fault.strikes("kv-transfer", self.counts["received"]):
            cause = "simulated fault"
        if cause:
            self.counts["failed_transfers"] += 1
            log(line := kv.FAILURE_LINES[self.engine].format(room=source[1], cause=cause))
            raise RequestError(500, line)
        await asyncio.sleep(completion.prompt_tokens * self.scheduler.costs.per_transferred_token_s)
        return True

    def _metrics(self) -> str:
        values = {
            **self.counts,
            "running": len(self.scheduler.running),
            "waiting": len(self.scheduler.waiting),
            "kv_use": self.scheduler.kv_use,
            "prompt": self.counts["computed"] + self.counts["transferred"],
            "generated": self.scheduler.generated_tokens,
            "drafts": self.scheduler.drafts,
            "accepted": self.scheduler.accepted_tokens,
            "accept_length": self.scheduler.drafts and self.scheduler.costs.tokens_per_step,
        }
        return exposition(self.engine, self.model, values)


async def _tokenize(exchange: Exchange) -> None:
    count = len(prompt_words(exchange.json()))
    exchange.reply({"count": count, "tokens": list(range(count))})
