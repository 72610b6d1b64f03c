"""Asks the hub again while a failure may pass, and says what went wrong when it does not.

huggingface_hub's `http_backoff` will not do: its sleep cannot be cut short, and it repeats a request of its own, not a
listing, a download or an answer that broke off.
"""

import errno
import re
import threading
from collections.abc import Callable, Iterable
from copy import copy
from typing import TypeVar

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import logging, parse_ratelimit_headers

from gguf_tools.errors import CancelledError, Code, ConversionError, SourceError, printable
from gguf_tools.sources.hub.secrets import discreet_logs, without_secrets

T = TypeVar("T")

# The second is the base class of whichever HTTP library this huggingface_hub uses.
NETWORK_ERRORS: tuple[type[Exception], ...] = (OSError, errors.HTTPError)
PAUSES = (0, 0.1, 0.5, 1, 2, 4, 8, 16, 30)  # in seconds, between attempts that bring nothing
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
STATUS_CODES: dict[int, Code] = {401: "unauthorized", 403: "unauthorized", 404: "not_found"}
GIVE_A_TOKEN = "give a token, run `hf auth login` or set HF_TOKEN"
LONGEST_PAUSE = 301  # that a hub may ask for: its rate limit has windows of five minutes


def with_retries(label: str, attempt: Callable[[], T], stopped: threading.Event | None = None) -> T:
    failure: ConversionError
    try:
        return retry(attempt, PAUSES, stopped)
    except NETWORK_ERRORS as error:
        failure = hub_failure(label, error)
    except ConversionError as error:
        failure = copy(error)
    raise failure  # from here, so that it has no cause: those hold the token and signed addresses


def retry(attempt: Callable[[], T], pauses: Iterable[float], stopped: threading.Event | None = None) -> T:
    pauses, stopped = iter(pauses), stopped or threading.Event()
    while not stopped.is_set():
        try:
            with discreet_logs():
                return attempt()
        except NETWORK_ERRORS as error:
            cause, pause = _cause(error), next(pauses, None)
            if pause is None or not _may_pass(cause):
                raise
            asked = _asked_pause(cause)
            if asked:
                warn(f"The hub asks for a pause of {asked} s. Waiting.")
            stopped.wait(pause if asked is None else asked)
    raise CancelledError


def warn(message: str) -> None:
    """Beside huggingface_hub's own warnings, so that one setting silences both."""
    logging.get_logger().warning(printable(message))


def hub_failure(label: str, error: Exception, preface: str = "") -> SourceError:
    code, cause = _explained(_cause(error))
    return SourceError(f"{label}: {preface}{cause}.", code=code)


def _explained(error: Exception) -> tuple[Code, str]:
    if isinstance(error, errors.GatedRepoError):
        return "unauthorized", f"is gated. Accept its terms on its page on the hub, then {GIVE_A_TOKEN}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "not_found", "is not in the hub's cache, and HF_HUB_OFFLINE is set. Unset that, or give a folder"
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        refused = f"was refused by the hub (HTTP {status})"
        if status == 429:
            return "rate_limited", f"{refused}. Try again later; after `hf auth login` its rate limit is higher"
        if _may_pass(error):
            return "network", f"{refused}. Try again later"
        return STATUS_CODES.get(status, "unreadable"), f"{refused}. Check the name, and your token's permissions"
    if isinstance(error, OSError) and _is_of_the_disk(error):
        return (
            "disk_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "unwritable",
            f"cannot be stored in the hub's cache ({error.strerror}). Give another --cache-dir, or pass --stream",
        )
    detail = without_secrets(str(error)) or type(error).__name__
    return "network", f"cannot be fetched ({detail}). Check the connection, and try again"


def _cause(error: Exception) -> Exception:
    """A download reports a failed request as a file that the cache lacks."""
    cause = error.__cause__
    return cause if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(cause, Exception) else error


def _may_pass(error: Exception) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        status, url = error.response.status_code, str(error.response.url)
        has_expired = status == 403 and "/resolve/" not in url and not url.startswith(f"{hub.constants.ENDPOINT}/api/")
        return status in PASSING_STATUSES or has_expired
    if isinstance(error, errors.OfflineModeIsEnabled | errors.FileMetadataError):
        return False
    return not (isinstance(error, OSError) and _is_of_the_disk(error))


def _is_of_the_disk(error: OSError) -> bool:
    return bool(error.strerror) and not isinstance(error, ConnectionError | TimeoutError)


def _asked_pause(error: Exception) -> int | None:
    if not isinstance(error, errors.HfHubHTTPError):
        return None
    headers = error.response.headers
    if (limit := parse_ratelimit_headers(headers)) and limit.remaining == 0:
        return min(limit.reset_in_seconds + 1, LONGEST_PAUSE)  # the hub may have rounded down
    asked = headers.get("Retry-After", "")
    return min(int(asked), LONGEST_PAUSE) if re.fullmatch(r"[0-9]{1,9}", asked) else None
