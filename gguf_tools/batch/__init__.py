"""Many conversions: all planned first, each able to fail alone, none repeated. Only the plain data is imported here."""

from gguf_tools.batch.jobs import BatchReport, Job, JobResult
