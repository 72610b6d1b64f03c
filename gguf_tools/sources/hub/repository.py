"""A model on the Hugging Face hub as a folder, of which only what is read is fetched."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.hf_api import RepoSibling

from gguf_tools.errors import SourceError
from gguf_tools.sources.hub.download import Download
from gguf_tools.sources.hub.remote_file import Commit, HubFile, cached_checksum
from gguf_tools.sources.hub.retries import NETWORK_ERRORS, hub_failure, retry
from gguf_tools.sources.local import ADAPTER, TEMPLATES, adapter_notes, local_folder
from gguf_tools.sources.module_folders import MODULE_FILE
from gguf_tools.storage import Blob, Folder, LocalFile

# The last three come of an answer that is no hub's.
NO_ANSWER: tuple[type[Exception], ...] = (*NETWORK_ERRORS, ValueError, TypeError, KeyError)
FIRST_PAUSES = (0, 0.5)  # few, because a machine that is offline should hear so soon
COMMIT = re.compile(r"[0-9a-f]{40}")


def hub_folder(name: str, keep: bool) -> Folder:
    """`name` is org/model[@revision]. Without `keep`, nothing is added to the cache."""
    repo, _, asked = name.partition("@")
    revision = asked or "main"
    ask = partial(hub.model_info, repo, revision=revision, files_metadata=True)
    try:
        info = retry(partial(ask, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT), FIRST_PAUSES)
    except NO_ANSWER as error:
        return _from_cache(name, repo, revision, error)
    if not COMMIT.fullmatch(sha := info.sha or ""):
        raise SourceError(f"{name}: has no commit on this hub. Check HF_ENDPOINT, or give a downloaded folder.")

    commit = Commit(repo, sha, may_download=keep)
    files: dict[str, Blob] = {
        file.rfilename: _listed_file(commit, file)
        for file in info.siblings or ()
        if re.fullmatch(rf"(?:{TEMPLATES}/)?[^./\\][^/\\]*", file.rfilename) or MODULE_FILE.fullmatch(file.rfilename)
    }
    places = (file.rfilename.partition("/") for file in info.siblings or ())
    commit.notes.extend(adapter_notes(subfolder for subfolder, _, name in places if name == ADAPTER))
    if keep and "config.json" in files:
        # Asked for by the revision's name, so that the cache learns its commit and can answer offline.
        with suppress(*NETWORK_ERRORS):
            Download(repo, revision, "config.json").attempt()
    return Folder(name, repo.partition("/")[2], files, repo, sha, notes=commit.notes)


def _listed_file(commit: Commit, file: RepoSibling) -> HubFile:
    cached = hub.try_to_load_from_cache(commit.repo, file.rfilename, revision=commit.id)
    checksum = file.lfs.sha256 if file.lfs else file.blob_id  # of a file in LFS, git holds only a pointer
    return HubFile(commit, file.rfilename, file.size, checksum, Path(cached) if isinstance(cached, str) else None)


def _from_cache(name: str, repo: str, revision: str, error: Exception) -> Folder:
    """As in transformers, the cache stands in for a hub that does not answer."""
    if isinstance(error, errors.RevisionNotFoundError):
        raise SourceError(f"{name}: the hub has no revision {revision} of it. Give a branch, a tag or a commit.")
    with suppress(ValueError):
        if isinstance(config := hub.try_to_load_from_cache(repo, "config.json", revision=revision), str):
            return _snapshot(Path(config).parent, repo, error)
    if isinstance(error, errors.GatedRepoError):
        raise hub_failure(name, error) from error
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        raise SourceError(
            f"{name}: does not exist, either as a path or as a model on the hub. "
            "Check its spelling; for a private model, run `hf auth login` or set HF_TOKEN."
        ) from error
    raise hub_failure(name, error, "does not exist as a path, and as a hub id it ") from error


def _snapshot(path: Path, repo: str, error: Exception) -> Folder:
    if isinstance(error, errors.HfHubHTTPError):
        why = f"The hub refused (HTTP {error.response.status_code})"
    else:
        why = "HF_HUB_OFFLINE is set" if isinstance(error, errors.OfflineModeIsEnabled) else "The hub did not answer"
    commit = Commit(repo, path.name, may_download=False)
    commit.note(
        f"{why}, so {repo} was read from the cache, at commit {commit.id[:12]}. "
        "The hub may have a newer one, and files that the cache lacks."
    )
    folder = local_folder(path)
    files = dict(folder.files)
    for name, file in folder.files.items():
        if isinstance(file, LocalFile) and file.path.exists() and (checksum := cached_checksum(file.path)):
            files[name] = HubFile(commit, name, file.size, checksum, file.path)
        else:
            commit.note(f"The cache keeps no checksum for some files of {repo}: they are not checked.")
    return replace(folder, files=files, notes=commit.notes)
