"""Start the job that a command asks for: in this process, on Slurm, or as a dry run."""

from dataclasses import replace

from vqa_prep.core.files import Location
from vqa_prep.core.logs import IN_SUMMARY, log
from vqa_prep.jobs.estimate import estimate
from vqa_prep.jobs.request import Request
from vqa_prep.pipelines.options import PrepareResult, RunOptions
from vqa_prep.pipelines.prepare import run_job
from vqa_prep.pipelines.slurm import run_on_slurm
from vqa_prep.report.findings import cached_findings
from vqa_prep.store.folder import Folder


def launch(request: Request, output: Location, options: RunOptions) -> PrepareResult:
    """Run, submit or only estimate a job, as `options` say, and log likely problems in its data."""
    folder, size = Folder(output), options.shard_size
    request = replace(
        request,
        sources={name: replace(each, shard_size=size) for name, each in request.sources.items()},
        shard_size=size,
        overwrite=options.overwrite,
        allow_missing=options.allow_missing,
    )
    if options.dry_run and not options.slurm:
        return PrepareResult(folder.root, changed=False, estimate=estimate(request, folder))
    result = (run_on_slurm if options.slurm else run_job)(request, folder, options)
    absent = request.given.keys() - result.manifest.stages.keys() if result.manifest else set()
    if "regions" in absent:
        result.without_regions = True
        log.warning("Regions were left out: there are no images.", extra=IN_SUMMARY)
    elif "images" in absent:
        log.warning("The images stage was left out: there are no images. Give them with --images.")
    for finding in cached_findings(folder, result.manifest) if result.manifest else ():
        result.findings.append(str(finding))
        log.warning(result.findings[-1], extra=IN_SUMMARY)
    return result
