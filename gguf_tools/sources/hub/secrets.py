"""Keeps tokens, and the signatures of addresses, out of messages and logs."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

HIDDEN = "[hidden]"
SECRETS = re.compile(
    r"(://)[^/\s]+(?=@[^/\s]*\.|@localhost)"  # a user and a password
    r"|(\?)[\w-]+=[^\s'\")]*"  # a query
    r"|(Bearer |access-token', b')[^\s'\"]+",
    re.IGNORECASE,
)
# Those that log an address or an answer's headers. huggingface_hub uses either of two HTTP libraries.
LOGGERS = (
    *("huggingface_hub.file_download", "huggingface_hub.utils._http"),
    *(name for two in ("", "2") for name in (f"httpx{two}", f"httpcore{two}.http11", f"httpcore{two}.http2")),
)

_this_thread = threading.local()


def without_secrets(text: str) -> str:
    return SECRETS.sub(lambda found: f"{found[1] or found[2] or found[3]}{HIDDEN}", text)


@contextmanager
def discreet_logs() -> Iterator[None]:
    """For this thread's requests alone: what the program around us logs stays as it is."""
    _filter_logs()
    before, _this_thread.is_ours = getattr(_this_thread, "is_ours", False), True
    try:
        yield
    finally:
        _this_thread.is_ours = before


@cache
def _filter_logs() -> None:
    for name in LOGGERS:
        logging.getLogger(name).addFilter(_hide)


def _hide(record: logging.LogRecord) -> bool:
    if getattr(_this_thread, "is_ours", False):
        record.msg, record.args = without_secrets(record.getMessage()), ()
    return True
