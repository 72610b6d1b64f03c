"""What was read of a source: its models, and the files that their weights lie in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gguf_tools.errors import OptionError
from gguf_tools.metadata.card import Card
from gguf_tools.model import PROJECTOR, Model
from gguf_tools.planning import Plan, TypePolicy, make_plan
from gguf_tools.planning.adapter import Base, plan_adapter
from gguf_tools.planning.projector import plan_projector
from gguf_tools.progress import Watch
from gguf_tools.sources.adapter import Adapter
from gguf_tools.sources.hub.fetching import Remote
from gguf_tools.storage import Blob, Folder, LocalFile


class Plans(NamedTuple):
    main: Plan
    projector: Plan | None  # that goes with it


@dataclass(frozen=True)
class Source:
    folder: Folder
    model: Model  # the language model, unless only the projector is wanted
    card: Card
    shards: tuple[Blob, ...]
    unused: frozenset[Blob] = frozenset()  # shards of which every tensor is dropped
    projector: Model | None = None  # beside the language model
    adapters: Sequence[Adapter] = ()  # that are in the model's weights
    base: Base | None = None  # if only their difference from it is wanted, as an adapter's file

    def plans(self, policy: TypePolicy, threads: int | None = None, watch: Watch = Watch()) -> Plans:  # noqa: B008
        if self.base:
            return Plans(plan_adapter(self.model, self.base, policy.writing), None)
        if self.model.architecture == PROJECTOR:
            return Plans(plan_projector(self.model, policy.writing, is_alone=True), None)
        if not self.projector and policy.writing.mmproj_type != "auto":
            raise OptionError("--mmproj-type: is for a projector, and none is written. Add --mmproj FILE.")
        beside = plan_projector(self.projector, policy.writing, is_alone=False) if self.projector else None
        return Plans(make_plan(self.model, policy), beside)

    def remote_shards(self) -> list[Remote]:
        """Those that are needed, and are not yet known to be sound on this machine."""
        needed = (shard for shard in self.shards if not isinstance(shard, LocalFile) and shard not in self.unused)
        return [shard for shard in needed if isinstance(shard, Remote) and not shard.local]

    def downloads(self) -> list[Remote]:
        return [shard for shard in self.remote_shards() if shard.keep]
