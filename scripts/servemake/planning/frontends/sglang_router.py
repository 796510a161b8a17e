from servemake.planning import symbols
from servemake.planning.flags import frontend_arguments, is_on
from servemake.planning.frontends.base import Frontend, Protocol
from servemake.planning.job import Job, Launch
from servemake.planning.ranks import Rank


class SGLangRouter(Frontend):
    engines = ("sglang", "command")

    def launch(self, job: Job, port: int) -> Launch:
        argv = ["python", "-m", "sglang_router.launch_router"]
        if job.is_disaggregated:
            argv.append("--pd-disaggregation")
            for rank in job.serving("prefill"):
                argv += ["--prefill", _url(job, rank), str(rank.bootstrap_port)]
            for rank in job.serving("decode"):
                argv += ["--decode", _url(job, rank)]
        else:
            argv += ["--worker-urls", *(_url(job, rank) for rank in job.serving("agg"))]
        argv += ["--host", symbols.ANY_ADDRESS, "--port", str(port)]
        return Launch([*argv, *frontend_arguments(job.spec.frontend.args)])

    def protocol(self, job: Job) -> Protocol:
        return "sglang-router"


def _url(job: Job, rank: Rank) -> str:
    is_grpc = is_on(job.recipe.flags_of(rank.worker.role), "grpc-mode")
    return job.url(rank, "grpc" if is_grpc else "http")
