"""Defines `endpoint`, with which a recipe names a server that is already up."""

from typing import Annotated

from servemake.recipes.schema.site import doc
from servemake.recipes.schema.v2 import GpuCount, Section


class EndpointSpec(Section, frozen=True, kw_only=True):
    url: Annotated[str, doc("Such as http://localhost:8000. ${NAME} is read from the environment.")]
    model: Annotated[
        str, doc("The name that requests ask for. Default: the server's only one.")
    ] = ""
    api_key_env: Annotated[
        str | None,
        doc("The variable that holds the API key. Default: SERVEMAKE_API_KEY, or OPENAI_API_KEY."),
    ] = None
    tokenizer: Annotated[str | None, doc("A folder or a hub id. Default: the model's.")] = None
    version: Annotated[str, doc("Your label for what is deployed. A new one is measured anew.")] = (
        ""
    )
    gpus: Annotated[GpuCount | None, doc("All GPUs behind the URL, for figures per GPU.")] = None
    prefill_gpus: Annotated[GpuCount | None, doc("Those that run prefill, if it is apart.")] = None
    decode_gpus: Annotated[GpuCount | None, doc("Those that run decode, if it is apart.")] = None
    gpu_type: Annotated[str, doc("A label, such as h200. Prices go by it.")] = ""
    engine: Annotated[str, doc("A label, such as vllm.")] = ""
    precision: Annotated[str, doc("A label, such as fp8.")] = ""
    topology: Annotated[str, doc("A label, such as 2xTP4.")] = ""
