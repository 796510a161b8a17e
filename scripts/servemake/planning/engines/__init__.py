"""Lists the engines by the name that a recipe gives them."""

from servemake.planning.engines.base import Engine
from servemake.planning.engines.command import AnyCommand
from servemake.planning.engines.mocker import Mocker
from servemake.planning.engines.script import OwnScript
from servemake.planning.engines.sglang import SGLang
from servemake.planning.engines.trtllm import TensorRtLlm
from servemake.planning.engines.vllm import Vllm

ENGINES: dict[str, Engine] = {
    "sglang": SGLang(),
    "vllm": Vllm(),
    "trtllm": TensorRtLlm(),
    "mocker": Mocker(),
    "command": AnyCommand(),
    "script": OwnScript(),
}
