from snakemake.utils import min_version

from servemake.workflow.controller import open_controller
from servemake.study.launches import PYTHON

min_version("9.27")

controller = open_controller(workflow, config)


wildcard_constraints:
    results="results(?:/rehearsal)?(?:/profiles)?",
    job="[A-Za-z0-9-]+",


onstart:
    controller.start(workflow.scheduler._executor)


onsuccess:
    controller.finish()


onerror:
    controller.finish_after_error()


def job_markers(wildcards):
    return controller.markers()


def report_files(wildcards):
    # Each is named, because Snakemake does not rebuild a missing input of a finished file.
    return controller.stages.outputs


def recipe_files(wildcards):
    return [ancient(str(file)) for file in controller.recipe_files(wildcards.job)]


def job_resource(name, default=None):
    def value(wildcards):
        known = controller.resources(wildcards.job) if controller else {}
        return known.get(name, default)

    return value
