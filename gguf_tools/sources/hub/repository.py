"""A model on the Hugging Face hub as a folder, of which only what is read is fetched."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.hf_api import ModelInfo, RepoSibling

from gguf_tools.errors import SourceError, some_of
from gguf_tools.options import HubAccess
from gguf_tools.sources.hub.client import COMMIT, Client
from gguf_tools.sources.hub.names import HubName
from gguf_tools.sources.hub.remote_file import Commit, HubFile, cached_checksum
from gguf_tools.sources.hub.retries import GIVE_A_TOKEN, NETWORK_ERRORS, STATUS_CODES, hub_failure, retry, with_retries
from gguf_tools.sources.local import ADAPTER, TEMPLATES, adapter_notes, local_folder, weights_file
from gguf_tools.sources.module_folders import MODULE_FILE
from gguf_tools.storage import Folder, LocalFile

# The last three come of an answer that is no hub's.
NO_ANSWER: tuple[type[Exception], ...] = (*NETWORK_ERRORS, ValueError, TypeError, KeyError)
FIRST_PAUSES = (0, 0.5)  # few, because a machine that is offline should hear so soon
OWN_FILE = re.compile(rf"(?:{TEMPLATES}/)?[^./\\][^/\\]*")


def hub_folder(name: HubName, access: HubAccess, keep: bool) -> Folder:
    """For the name of a file, the folder that it is in. Without `keep`, nothing is added to the cache."""
    client, revision = Client.of(access), name.revision or "main"
    ask = partial(hub.HfApi(token=client.token).model_info, name.repo, revision=revision, files_metadata=True)
    try:
        info = retry(partial(ask, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT), FIRST_PAUSES)
    except NO_ANSWER as error:
        failure, why = _failure(name, error), _why_the_cache_stands_in(client, error)
    else:
        return _listed_folder(name, Commit(client, name.repo, info.sha or "", revision, may_download=keep), info)
    if why and (snapshot := client.snapshot(name.repo, revision)) and os.path.exists(snapshot / name.path):
        commit = Commit(client, name.repo, snapshot.name, revision, may_download=False)
        return _cached_folder(snapshot, name.path, commit, why)
    raise failure  # from here, so that it has no cause: that holds the token


def _listed_folder(name: HubName, commit: Commit, info: ModelInfo) -> Folder:
    if not COMMIT.fullmatch(commit.id):
        raise SourceError(
            f"{name}: has no commit on this hub. Check HF_ENDPOINT, or give a downloaded folder.", code="not_found"
        )
    listed = {file.rfilename: file for file in info.siblings or ()}
    subfolder, chosen = posixpath.split(name.path) if name.path in listed else (name.path, "")
    start = posixpath.join(subfolder, "")
    inside = {path.removeprefix(start): file for path, file in listed.items() if path.startswith(start)}
    if name.path and not inside:
        raise _no_such_path(name, list(listed))
    files = {
        path: _listed_file(commit, file)
        for path, file in inside.items()
        if OWN_FILE.fullmatch(path) or MODULE_FILE.fullmatch(path)
    }
    if info.gated and commit.client.is_a_guest and (cached := [file for file in files.values() if file.cached]):
        with_retries(str(name), cached[0].address.resolve)  # anyone may list a gated model
    places = (path.partition("/") for path in inside)
    commit.notes.extend(adapter_notes(place for place, _, file in places if file == ADAPTER))
    model = name.repo.partition("/")[2]
    return Folder(str(name), model, files, name.repo, commit.id, weights_file(chosen), commit.notes).under(subfolder)


def _listed_file(commit: Commit, file: RepoSibling) -> HubFile:
    checksum = file.lfs.sha256 if file.lfs else file.blob_id  # of a file in LFS, git holds only a pointer
    cached = commit.client.cached(commit.repo, file.rfilename, commit.id)
    return HubFile(commit, file.rfilename, file.size, checksum, cached)


def _no_such_path(name: HubName, paths: Sequence[str]) -> SourceError:
    if name.is_gguf:
        kind, others = "GGUF files", [path for path in paths if path.endswith(".gguf")]
    else:
        kind, others = "folders", sorted({posixpath.dirname(path) for path in paths} - {""})
    return SourceError(
        f"{name}: does not exist, either as a path or in that model on the hub. "
        f"Check its spelling; the model's {kind} are: {some_of(others, 8) or 'none'}.",
        code="not_found",
    )


def _failure(name: HubName, error: Exception) -> SourceError:
    if isinstance(error, errors.RevisionNotFoundError):
        return SourceError(
            f"{name}: the hub has no revision {name.revision or 'main'} of it. Give a branch, a tag or a commit.",
            code="not_found",
        )
    if isinstance(error, errors.GatedRepoError):
        return hub_failure(str(name), error)
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return SourceError(
            f"{name}: does not exist, either as a path or as a model on the hub. "
            f"Check its spelling; for a private model, {GIVE_A_TOKEN}.",
            code="not_found",
        )
    return hub_failure(str(name), error, "does not exist as a path, and as a hub id it ")


def _why_the_cache_stands_in(client: Client, error: Exception) -> str | None:
    """As in transformers, it does for a hub that does not answer. None if it must not."""
    if isinstance(error, errors.RevisionNotFoundError):
        return None
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        return None if client.is_a_guest and status in STATUS_CODES else f"The hub refused (HTTP {status})"
    return "HF_HUB_OFFLINE is set" if isinstance(error, errors.OfflineModeIsEnabled) else "The hub did not answer"


def _cached_folder(snapshot: Path, inner: str, commit: Commit, why: str) -> Folder:
    commit.note(
        f"{why}, so {commit.repo} was read from the cache, at commit {commit.id[:12]}. "
        "The hub may have a newer one, and files that the cache lacks."
    )
    folder = local_folder(snapshot, inner)
    files = dict(folder.files)
    for name, file in folder.files.items():
        if isinstance(file, LocalFile) and file.path.exists() and (checksum := cached_checksum(file.path)):
            files[name] = HubFile(commit, file.path.relative_to(snapshot).as_posix(), file.size, checksum, file.path)
        else:
            commit.note(f"The cache keeps no checksum for some files of {commit.repo}: they are not checked.")
    return replace(folder, files=files, notes=commit.notes)
