"""Symbols stand for the values that are known only once a job has its nodes.

A plan's text holds them as ⟦NAME⟧ and a launch script as "${NAME}". All other text is literal.
"""

import re
from collections.abc import Callable

PATTERN = re.compile(r"⟦([A-Za-z_][A-Za-z0-9_]*)⟧")


def symbol(name: str) -> str:
    return f"⟦{name}⟧"


def address(node_index: int) -> str:
    return symbol(f"NODE{node_index}_IP")


def hostname(node_index: int) -> str:
    return symbol(f"NODE{node_index}_NAME")


def secret(name: str) -> str:
    """Returns the symbol of a value that reaches a process through its environment only."""
    return symbol(f"SERVEMAKE_SECRET_{name}")


JOB_ID = symbol("JOB_ID")
RANDOM_HEX = symbol("RANDOM_HEX")  # 32 digits, new for each job
HOST_LOG_DIR = symbol("HOST_LOG_DIR")
LOG_DIR = symbol("LOG_DIR")  # /logs in a container
SCRATCH_DIR = symbol("SCRATCH_DIR")  # on the node's own disk; removed when the job ends
MODEL_DIR = symbol("MODEL_DIR")  # /model in a container
INTERFACE = symbol("FABRIC_INTERFACE")  # of the node that the process runs on
RDMA_DEVICES = symbol("RDMA_DEVICES")  # of that node, comma-separated, in rail order
ANY_ADDRESS = symbol("ANY_ADDRESS")  # 0.0.0.0; off a cluster, the node's loopback address


def substitute(text: str, value_of: Callable[[str], str]) -> str:
    return PATTERN.sub(lambda match: value_of(match[1]), text)
