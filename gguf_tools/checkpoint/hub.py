"""A model on the Hugging Face hub as a folder, of which only what is read is fetched."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from gguf_tools.checkpoint.download import Download
from gguf_tools.checkpoint.local import TEMPLATES, local_folder
from gguf_tools.checkpoint.ranges import Address, RangeStream
from gguf_tools.checkpoint.retries import NETWORK_ERRORS, hub_failure, retry, with_retries
from gguf_tools.errors import SourceError
from gguf_tools.storage import Blob, Folder, LocalFile, Stream

WEIGHTS = (".safetensors", ".bin")
# The last three come of an answer that is no hub's.
NO_ANSWER: tuple[type[Exception], ...] = (*NETWORK_ERRORS, ValueError, TypeError, KeyError)
FIRST_PAUSES = (0, 0.5)  # few, because a machine that is offline should hear so soon
COMMIT = re.compile(r"[0-9a-f]{40}")


class HubFile:
    """Read from the hub's cache if it is there. Else small files go there when opened, and weights when asked to."""

    def __init__(self, repo: str, commit: str, name: str, size: int | None, keep: bool) -> None:
        self.repo, self.commit, self.name, self.keep = repo, commit, name, keep
        self.label = f"{repo}/{name}"
        self.address = Address(hub.hf_hub_url(repo, name, revision=commit))
        self._listed_size = size
        self._download = Download(repo, commit, name)
        cached = hub.try_to_load_from_cache(repo, name, revision=commit)
        self.local = LocalFile(Path(cached)) if isinstance(cached, str) else None

    @cached_property
    def size(self) -> int:
        size = self.local.size if self.local else self._listed_size
        if size is None:  # mirrors list no sizes
            size = with_retries(self.label, self.address.size)
        if size is None:
            raise SourceError(f"{self.label}: has no size on this hub. Download the model, and give its folder.")
        return size

    def open(self) -> Stream:
        if self.keep and not self.local and not self.name.endswith(WEIGHTS):
            self.download()
        return self.local.open() if self.local else RangeStream(self)

    def check_unchanged(self) -> None:
        if self.local:  # a commit cannot change
            self.local.check_unchanged()

    def download(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """`advance` hears how many bytes have come, on any thread."""
        local = LocalFile(self._download.run(advance))
        if local.size != self.size:
            raise SourceError(f"{local.label}: has not the size that the hub states. Delete it, and convert again.")
        self.local = local

    def stop(self) -> None:
        self._download.stop()


def hub_folder(name: str, keep: bool) -> Folder:
    """`name` is org/model[@revision]. Without `keep`, nothing is added to the cache."""
    repo, _, asked = name.partition("@")
    revision = asked or "main"
    ask = partial(hub.model_info, repo, revision=revision, files_metadata=True)
    try:
        info = retry(partial(ask, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT), FIRST_PAUSES)
    except NO_ANSWER as error:
        return _from_cache(name, repo, revision, error)
    if not COMMIT.fullmatch(commit := info.sha or ""):
        raise SourceError(f"{name}: has no commit on this hub. Check HF_ENDPOINT, or give a downloaded folder.")

    files: dict[str, Blob] = {
        file.rfilename: HubFile(repo, commit, file.rfilename, file.size, keep)
        for file in info.siblings or ()
        if re.fullmatch(rf"(?:{TEMPLATES}/)?[^./\\][^/\\]*", file.rfilename)
    }
    if keep and "config.json" in files:
        # Asked for by the revision's name, so that the cache learns its commit and can answer offline.
        with suppress(*NETWORK_ERRORS):
            Download(repo, revision, "config.json").attempt()
    return Folder(name, repo.partition("/")[2], files, repo, commit)


def _from_cache(name: str, repo: str, revision: str, error: Exception) -> Folder:
    """As in transformers, the cache stands in for a hub that does not answer."""
    if isinstance(error, errors.RevisionNotFoundError):
        raise SourceError(f"{name}: the hub has no revision {revision} of it. Give a branch, a tag or a commit.")
    with suppress(ValueError):
        if isinstance(config := hub.try_to_load_from_cache(repo, "config.json", revision=revision), str):
            return local_folder(Path(config).parent)
    if isinstance(error, errors.GatedRepoError):
        raise hub_failure(name, error) from error
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        raise SourceError(
            f"{name}: does not exist, either as a path or as a model on the hub. "
            "Check its spelling; for a private model, run `hf auth login` or set HF_TOKEN."
        ) from error
    raise hub_failure(name, error, "does not exist as a path, and as a hub id it ") from error
