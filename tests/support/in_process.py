"""The command without a process of its own, which would spend most of its time on imports."""

import io
import logging
from subprocess import CompletedProcess

from typer.testing import CliRunner

from gguf_tools import ConversionError, OptionError
from gguf_tools.cli.app import app


def run_here(*arguments):
    logger, warnings = logging.getLogger("huggingface_hub"), logging.StreamHandler(io.StringIO())
    logger.addHandler(warnings)
    try:
        result = CliRunner().invoke(app, list(map(str, arguments)))
    finally:
        logger.removeHandler(warnings)
    code, stderr = result.exit_code, warnings.stream.getvalue() + result.stderr
    if isinstance(error := result.exception, ConversionError):
        code, stderr = 2 if isinstance(error, OptionError) else 1, f"{stderr}error: {error}\n"
    elif isinstance(error, Exception):
        raise error
    return CompletedProcess(arguments, code, result.stdout_bytes.decode(), stderr)
