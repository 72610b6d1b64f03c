#!/usr/bin/env python3
"""Converts on a Dask cluster. Its workers need gguf-tools, and must see the same paths.

usage: cluster.py SCHEDULER OUTPUTS SOURCE...
"""

import os
import sys

from distributed import Client

import gguf_tools

scheduler, outputs, *sources = sys.argv[1:]
folder = os.path.join(os.path.abspath(outputs), "")
jobs = [gguf_tools.Job(os.path.abspath(source) if os.path.exists(source) else source, folder) for source in sources]

with Client(scheduler) as client:
    report = gguf_tools.convert_many(
        jobs,
        executor=client.get_executor(),
        finished=lambda result: print(f"{result.status}: {result.error or result.job.source}", file=sys.stderr),
    )
print(report.to_json())
sys.exit(0 if report.ok else 1)
