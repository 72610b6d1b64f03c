"""Whose token and which cache a call uses. They travel with each request, so calls on other threads may have others."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import huggingface_hub as hub
from huggingface_hub.file_download import _cache_commit_hash_for_specific_revision, repo_folder_name
from huggingface_hub.utils import get_token_to_send

from gguf_tools.errors import SourceError
from gguf_tools.options import HubAccess

COMMIT = re.compile(r"[0-9a-f]{40}")

Token = str | Literal[False] | None  # as huggingface_hub takes it: False is none, and None the machine's own


@dataclass(frozen=True)
class Client:
    token: Token = field(repr=False)
    cache: Path

    @classmethod
    def of(cls, access: HubAccess) -> Self:
        given = access.token.strip(" \t\r\n\ufeff") if isinstance(access.token, str) else access.token
        token: Token = None if given is None or given is True else given or False
        # Checked here, because the HTTP library would quote it in its complaint.
        if not re.fullmatch(r"[!-~]*", get_token_to_send(token) or ""):
            raise SourceError(
                f"{'token' if token else 'HF_TOKEN, or the stored login'}: has a space, a line break or another "
                "character that no token has. Copy it again from the hub's settings.",
                code="unauthorized",
            )
        return cls(token, Path(os.path.abspath(os.path.expanduser(access.cache_dir or hub.constants.HF_HUB_CACHE))))

    @property
    def is_a_guest(self) -> bool:
        """With a token of the call's own. What others have left in the cache is not its to read."""
        return self.token is not None

    def cached(self, repo: str, name: str, revision: str) -> Path | None:
        found = hub.try_to_load_from_cache(repo, name, self.cache, revision)
        return Path(found) if isinstance(found, str) else None

    def snapshot(self, repo: str, revision: str) -> Path | None:
        """The folder of what is cached of a revision, as far as the cache knows."""
        with suppress(OSError, ValueError):
            folder = self._folder(repo)
            commit = revision if COMMIT.fullmatch(revision) else (folder / "refs" / revision).read_text().strip()
            return folder / "snapshots" / commit if COMMIT.fullmatch(commit) else None
        return None

    def remember(self, repo: str, revision: str, commit: str) -> None:
        """Files are fetched by their commit. To answer offline, the cache must learn the revision's name for it."""
        with suppress(OSError):
            _cache_commit_hash_for_specific_revision(str(self._folder(repo)), revision, commit)

    def _folder(self, repo: str) -> Path:
        return self.cache / repo_folder_name(repo_id=repo, repo_type="model")
