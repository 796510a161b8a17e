"""Lists the frontends by the name that a recipe gives them."""

from servemake.planning.frontends.base import Frontend
from servemake.planning.frontends.direct import Direct
from servemake.planning.frontends.dynamo import DynamoFrontend
from servemake.planning.frontends.sglang_router import SGLangRouter
from servemake.planning.frontends.trtllm_serve import TrtllmServe
from servemake.planning.frontends.vllm_router import VllmRouter

FRONTENDS: dict[str, Frontend] = {
    "dynamo": DynamoFrontend(),
    "sglang-router": SGLangRouter(),
    "vllm-router": VllmRouter(),
    "trtllm_serve": TrtllmServe(),
    "sglang": Direct("sglang"),
    "vllm": Direct("vllm"),
    "none": Direct("sglang", "vllm", "trtllm", "command", "script"),
}
