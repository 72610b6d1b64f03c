"""From what a user calls something on the hub to its repository, revision and path. An address is never fetched."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote

from gguf_tools.errors import OptionError, SourceError
from gguf_tools.options import HUB_ID, HubAccess, PathLike, is_hub_id, is_url
from gguf_tools.sources.hub.secrets import without_secrets

HUB_FILE = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@[^\s@/]+)?/.+\.gguf", re.ASCII)


class HubName(NamedTuple):
    repo: str
    revision: str | None = None
    path: str = ""  # of a folder or a file inside it

    @property
    def is_gguf(self) -> bool:
        return self.path.endswith(".gguf")

    @property
    def as_source(self) -> str:
        """After a bare id's @, a path would be taken for a part of the revision."""
        return f"hf://{self._replace(revision=quote(self.revision or '', safe=''))}" if self.path else str(self)

    def __str__(self) -> str:
        return self.repo + f"@{self.revision}" * bool(self.revision) + f"/{self.path}" * bool(self.path)


def is_on_hub(text: str, folder: PathLike = "") -> bool:
    """Not if it is a path from `folder`, or looks like a mistyped one."""
    if (file := HUB_FILE.fullmatch(text)) and not os.path.lexists(os.path.join(folder, text)):
        return bool(file[2]) or not os.path.isdir(os.path.join(folder, file[1]))
    return is_url(text, folder) or is_hub_id(text, folder)


def surely_on_hub(text: str) -> str | None:
    """A spelling that no path has, if the text could name something there."""
    return f"hf://{text}" if HUB_FILE.fullmatch(text) else f"{text}@main" if HUB_ID.fullmatch(text) else None


def hub_name(source: object, hub: HubAccess) -> HubName | None:
    """None for what is on this machine, as a `Path` always is."""
    if not isinstance(source, str):
        return None
    if not is_on_hub(source) and not (hub.revision and surely_on_hub(source) and not os.path.lexists(source)):
        return None
    name, subfolder = parse_name(source), inner_path(hub.subfolder)
    for flag, given, named in ("--revision", hub.revision, name.revision), ("--subfolder", subfolder, name.path):
        if given and named and given != named:
            raise OptionError(f"{flag}: is {given}, but the source names {named}. Give only one of them.")
    return HubName(name.repo, name.revision or hub.revision, name.path or subfolder)


def inner_path(subfolder: PathLike | None) -> str:
    """With forward slashes. It cannot lead out of the source."""
    text = os.fspath(subfolder or "").replace("\\", "/")
    steps = [step for step in text.split("/") if step not in ("", ".")]
    if ".." in steps or re.match(r"/|\w:", text):
        raise OptionError(f"--subfolder: {text} is not inside the source. Give a path from there, such as int4.")
    return "/".join(steps)


def parse_name(text: str) -> HubName:
    if not is_url(text) and not HUB_FILE.fullmatch(text):
        repo, _, revision = text.partition("@")
        return HubName(repo, revision or None)
    import huggingface_hub as hub

    try:
        page = hub.parse_hf_uri(text if is_url(text) else f"hf://models/{text}", hub.constants.ENDPOINT)
    except ValueError:
        page = None
    if page is None or page.type != "model" or ".." in page.path_in_repo.split("/"):
        raise SourceError(
            f"{without_secrets(text)}: is not a model's page on the hub. Give one such as "
            f"{without_secrets(hub.constants.ENDPOINT)}/org/model; for another hub, set HF_ENDPOINT.",
            code="not_found",
        )
    return HubName(page.id, page.revision, page.path_in_repo)
