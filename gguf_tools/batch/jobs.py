"""A batch's jobs and results. Plain data: it pickles, and `to_json` has a format number."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast, get_args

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
    place: str | None = field(default=None, compare=False)  # where it is defined, for messages

    def __repr__(self) -> str:
        return f"Job(source={self.source!r}, out={self.out!r}, options={self.without_token().options!r})"

    def without_token(self) -> "Job":
        return replace(self, options=cast(Options, {key: each for key, each in self.options.items() if key != "token"}))

    def called(self, index: int) -> str:
        return f"job {index + 1}" + (f" ({self.place})" if self.place else "")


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
            "code": self.error and self.error.code,
            "retryable": self.error and self.error.retryable,
            "place": self.job.place,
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
