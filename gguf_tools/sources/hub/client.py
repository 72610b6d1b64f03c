"""Whose token and which cache a call uses. They travel with each request, so calls on other threads may have others."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import huggingface_hub as hub
from huggingface_hub.utils import get_token_to_send

from gguf_tools.errors import SourceError
from gguf_tools.options import HubAccess

Token = str | Literal[False] | None  # as huggingface_hub takes it: False is none, and None the machine's own


@dataclass(frozen=True)
class Client:
    token: Token = field(repr=False)
    cache: Path

    @classmethod
    def of(cls, access: HubAccess) -> Self:
        token: Token = None if access.token is None else access.token.strip(" \t\r\n\ufeff") or False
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
