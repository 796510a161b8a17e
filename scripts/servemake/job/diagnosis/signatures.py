"""Recognises the log lines that tell why a deployment failed."""

import re
from dataclasses import dataclass
from typing import Literal

Outlook = Literal["transient", "unknown", "recurs"]

REFUSED_FLAG = (
    r"error: (unrecognized arguments:|ambiguous option:|argument -\S+: (invalid|expected) )"
    r"|Unknown arguments specified|^error: (invalid|unexpected) argument:? '?--"
)


@dataclass(frozen=True)
class Signature:
    pattern: str
    cause: str
    advice: str
    outlook: Outlook = "unknown"
    fatal: bool = True  # unless it caught the error, the process will not serve again
    victim: bool = False  # what a process logs when another one has failed


SIGNATURES = (
    Signature(
        r"torch\.(cuda\.)?OutOfMemoryError|(CUDA|HIP) out of memory",
        "ran out of GPU memory",
        "Lower the memory fraction, the batch size or the prefill chunk.",
        "recurs",
    ),
    Signature(
        r"Not enough memory\. Please try to increase|No available memory for the cache blocks",
        "has no room for the KV cache",
        "Raise the memory fraction, or give each worker more GPUs.",
        "recurs",
    ),
    Signature(
        r"is less than desired GPU memory utilization",
        "found its GPU in use",
        "Look for leftover processes, or for workers whose GPUs overlap.",
    ),
    Signature(
        r"\bMemoryError\b",
        "ran out of memory",
        "Lower the size of the KV cache, the batch size or the prefill chunk.",
        "recurs",
    ),
    Signature(r"oom[_-]kill event", "ran out of host memory", "Ask Slurm for more memory."),
    Signature(
        r"unrecognized arguments:.* --device-ids",
        "is a vLLM that does not know --device-ids",
        "Set `engine.set_visible_devices: true`, which selects GPUs by a variable.",
        "recurs",
    ),
    Signature(
        REFUSED_FLAG,
        "does not know one of its flags",
        "Remove the flag, or pin an image that has it.",
        "recurs",
    ),
    Signature(
        r"Address already in use|address already in use|EADDRINUSE|is used by a process already",
        "found its port taken",
        "Look for a leftover process on that node, or for two workers with one port.",
        "transient",
        fatal=False,  # UCX, Mooncake and vLLM try another port; a server that cannot, exits
    ),
    Signature(
        r"Page size mismatch: prefill server has",
        "disagrees with prefill on the page size",
        "Use one page size for both roles. A model may override the flag.",
        "recurs",
    ),
    Signature(
        r"Total recv token overflow",
        "overflowed MoRI's receive buffer",
        "Raise SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK for this role.",
        "recurs",
    ),
    Signature(
        r"an illegal memory access was encountered|Memory access fault by GPU",
        "hit a kernel fault",
        "Try another image or kernel backend. If it follows one node, exclude that node.",
    ),
    Signature(
        r"Watchdog caught collective operation timeout|watchdog got stuck",
        "waited in vain for another rank",
        "Read the earliest error of the other ranks.",
        victim=True,
    ),
    Signature(
        r"NCCL error|ncclSystemError|ncclRemoteError",
        "lost its fabric or a peer",
        "Check NCCL_SOCKET_IFNAME and NCCL_IB_HCA, and run again with NCCL_DEBUG=INFO.",
        victim=True,
    ),
    Signature(
        r"Received sigquit from a child process|EngineDeadError",
        "lost its engine",
        "Read the first error in its log.",
        victim=True,
    ),
    Signature(
        r"KVTransferError|Decode transfer failed|in KVPoll\.(WaitingForInput|Bootstrapping)",
        "did not get its KV transfer",
        "If all requests fail, check the RDMA devices, nvidia_peermem and the bootstrap port. "
        "If only under load, add prefill workers or raise SGLANG_DISAGGREGATION_WAITING_TIMEOUT.",
        fatal=False,
        victim=True,
    ),
    Signature(
        r"NIXL transfer failure|NIXL_ERR_BACKEND",
        "could not set up a KV transfer",
        "Check that prefill lives and that the UCX devices are active. Try equal TP sizes.",
        fatal=False,
        victim=True,
    ),
    Signature(
        r"Releasing expired KV blocks",
        "held KV blocks that decode did not fetch",
        "Check the load on decode, and VLLM_NIXL_ABORT_REQUEST_TIMEOUT.",
        fatal=False,
        victim=True,
    ),
    Signature(
        r"maximum payload exceeded",
        "got a prompt that is too big for NATS",
        "Set infra.nats_max_payload_mb to 24 or more, or use the TCP request plane.",
        "recurs",
        fatal=False,
    ),
    Signature(
        r"Too many open files",
        "ran out of file descriptors",
        "Raise the hard limit on open files (ulimit -Hn) on the nodes.",
        fatal=False,
    ),
    Signature(
        r"No space left on device|Disk quota exceeded",
        "ran out of disk space",
        "Free some space.",
        fatal=False,
    ),
    Signature(
        r": command not found|exec: .*: not found|^ModuleNotFoundError|python3?: .*No module named",
        "lacks a program or module",
        "Check the image, the setup script and PATH.",
        fatal=False,
    ),
)

_ANY = re.compile("|".join(signature.pattern for signature in SIGNATURES))
# Autotuners and socket libraries log failures that they then recover from.
_RECOVERED = re.compile(r"autotun|retrying|falling back|skipping", re.IGNORECASE)
# At these levels, engines also quote their settings and their users' prompts.
_HARMLESS_LEVEL = re.compile(
    r"(\b|(?<=\dm))(WARN(ING)?|INFO|DEBUG|TRACE)\b|\[[WID](\]|\d)|Receive: obj=", re.IGNORECASE
)


def recognise(line: str) -> Signature | None:
    if not (found := _ANY.search(line)):
        return None
    signature = next(s for s in SIGNATURES if re.search(s.pattern, line))
    is_harmless = _RECOVERED.search(line) or _HARMLESS_LEVEL.search(line, 0, found.start())
    if is_harmless and (signature.fatal or signature.outlook == "transient"):
        return None
    return signature
