"""A batch's jobs and results. Plain data: it pickles, and `to_json` has a format number."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from gguf_tools.errors import ConversionError
from gguf_tools.options import Options, PathLike
from gguf_tools.report import Report, Result

FORMAT = 1

Status = Literal["converted", "up to date", "planned", "failed"]


@dataclass(frozen=True)
class Job:
    """The arguments of one call of `convert`. The output's folder is made if it is missing."""

    source: PathLike
    out: PathLike | None = None
    options: Options = field(default_factory=Options)


@dataclass(frozen=True)
class JobResult:
    job: Job
    status: Status
    report: Report | None = None  # None if the job could not be planned
    error: ConversionError | None = None
    seconds: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": str(self.job.source),
            "status": self.status,
            "error": None if self.error is None else str(self.error),
            "seconds": round(self.seconds, 3),
            "report": None if self.report is None else self.report.to_dict(),
        }


@dataclass(frozen=True)
class BatchReport(Result):
    results: tuple[JobResult, ...]  # in the order of the jobs

    @property
    def ok(self) -> bool:
        return not self.counts["failed"]

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(result.status for result in self.results)
        return {status: counts[status] for status in get_args(Status)}

    def to_dict(self) -> dict[str, Any]:
        jobs = [result.to_dict() for result in self.results]
        return {"format": FORMAT, "ok": self.ok, "counts": self.counts, "jobs": jobs}
