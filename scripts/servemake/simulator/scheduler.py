"""Decides when tokens appear. It batches continuously, and a prefill delays the running batch."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from servemake.simulator.command import EngineCommand

PREFILL_CHUNK_TOKENS = 8192


class Costs(NamedTuple):
    step_s: float
    per_sequence_s: float
    per_prompt_token_s: float
    per_transferred_token_s: float
    tokens_per_step: int
    max_batch: int
    kv_tokens: int

    @classmethod
    def of(cls, command: EngineCommand) -> "Costs":
        gpus = command.gpus
        slowness = 1 / float(os.environ.get("SERVEMAKE_SIM_SPEED") or 1)
        eager = command.has("enforce-eager", "disable-cuda-graph")
        speculative = command.has("speculative-config", "speculative-algorithm", "speculative-algo")
        step = slowness * (1.8 if eager else 1) * (1.25 if speculative else 1)
        return cls(
            step_s=5e-3 * step / gpus**0.1,
            per_sequence_s=2e-4 * step / gpus**0.8,
            per_prompt_token_s=3e-5 * slowness / gpus**0.8,
            per_transferred_token_s=2e-6 * slowness / gpus,
            tokens_per_step=2 if speculative else 1,
            max_batch=command.number("max-num-seqs", "max-running-requests") or 1024,
            kv_tokens=400_000 * gpus,
        )


class Sequence:
    def __init__(
        self, prompt: int, to_prefill: int, length: int, on_tokens: Callable[[int, int], None]
    ) -> None:
        self.prompt = prompt
        self.to_prefill = to_prefill
        self.length = length
        self.on_tokens = on_tokens  # takes the range of new tokens
        self.generated = 0
        self.finished = asyncio.get_running_loop().create_future()


class Scheduler:
    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.generated_tokens = self.drafts = self.accepted_tokens = 0
        self._loop: asyncio.Task[None] | None = None

    @property
    def kv_use(self) -> float:
        held = sum(sequence.prompt + sequence.generated for sequence in self.running)
        return min(1.0, held / self.costs.kv_tokens)

    async def generate(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)
        if self._loop is None or self._loop.done():
            self._loop = asyncio.create_task(self._run())
        await sequence.finished

    async def _run(self) -> None:
        due = time.monotonic()
        while self.waiting or self.running:
            duration = self._prefill() + self.costs.step_s
            duration += len(self.running) * self.costs.per_sequence_s
            # Late wake-ups are made up for, but never by more than half a step.
            due = max(due + duration, time.monotonic() + duration / 2)
            await asyncio.sleep(due - time.monotonic())
            self._decode()

    def _prefill(self) -> float:
        budget = PREFILL_CHUNK_TOKENS
        while self.waiting and budget and len(self.running) < self.costs.max_batch:
            sequence = self.waiting[0]
            chunk = 0 if sequence.finished.done() else min(budget, sequence.to_prefill)
            sequence.to_prefill -= chunk
            budget -= chunk
            if sequence.to_prefill == 0 or sequence.finished.done():
                self.running.append(self.waiting.popleft())
        return (PREFILL_CHUNK_TOKENS - budget) * self.costs.per_prompt_token_s

    def _decode(self) -> None:
        for sequence in self.running:
            if sequence.finished.done():
                continue
            start = sequence.generated
            count = self.costs.tokens_per_step if start else 1
            sequence.generated = min(sequence.length, start + count)
            self.generated_tokens += sequence.generated - start
            if count > 1:
                self.drafts += 1
                self.accepted_tokens += sequence.generated - start - 1
            sequence.on_tokens(start, sequence.generated)
            if sequence.generated == sequence.length:
                sequence.finished.set_result(None)
        self.running = [sequence for sequence in self.running if not sequence.finished.done()]
