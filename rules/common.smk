from snakemake.utils import min_version

from servemake.workflow.call import Call, plain_errors
from servemake.workflow.inputs import Inputs

min_version("9.27")

with plain_errors():
    call = Call(workflow, config)
inputs = Inputs(call, checkpoints)


# A rehearsal and a profile each have a folder of their own below results/.
wildcard_constraints:
    results="results(?:/rehearsal)?(?:/profiles)?",
    job="[A-Za-z0-9-]+",
    recipe="[^/]+",
    plot="[^/]+",
    round=r"\d+",


onstart:
    call.handle_interrupts()
