"""What was read of a source: its models, and the files that their weights lie in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from gguf_tools.encoders.libggml import find_quantizer
from gguf_tools.errors import OptionError
from gguf_tools.metadata.card import Card
from gguf_tools.model import PROJECTOR, Model
from gguf_tools.options import PathLike
from gguf_tools.output import usable_cores
from gguf_tools.output_types import FROM_GGML
from gguf_tools.planning import Method, Plan, TypePolicy, make_plan
from gguf_tools.planning.projector import plan_projector
from gguf_tools.progress import Watch
from gguf_tools.sources.adapter import Adapter
from gguf_tools.sources.hub.fetching import Remote
from gguf_tools.storage import Blob, Folder, LocalFile
from gguf_tools.storage.reader import REQUESTS_AT_ONCE

if TYPE_CHECKING:
    from gguf_tools.planning.adapter import Base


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
    base: "Base | None" = None  # if only their difference from it is wanted, as an adapter's file

    def plans(self, policy: TypePolicy, threads: int | None = None, watch: Watch = Watch()) -> Plans:  # noqa: B008
        if self.base:
            from gguf_tools.planning.adapter import plan_adapter

            return Plans(plan_adapter(self.model, self.base, policy.writing), None)
        if self.model.architecture == PROJECTOR:
            return Plans(plan_projector(self.model, policy.writing, is_alone=True), None)
        if not self.projector and policy.writing.mmproj_type != "auto":
            raise OptionError("--mmproj-type: is for a projector, and none is written. Add --mmproj FILE.")
        beside = plan_projector(self.projector, policy.writing, is_alone=False) if self.projector else None
        if policy.size_flag:
            from gguf_tools.pipeline.sizing import Sizer

            threads = threads or (REQUESTS_AT_ONCE if self.remote_shards() else usable_cores())
            plan = Sizer(self.model, policy).plan(threads, watch)
        else:
            plan = make_plan(self.model, policy)
        return Plans(_with_quantizer(plan, policy.writing.runtime), beside)

    def remote_shards(self) -> list[Remote]:
        """Those that are needed, and are not yet known to be sound on this machine."""
        needed = (shard for shard in self.shards if not isinstance(shard, LocalFile) and shard not in self.unused)
        return [shard for shard in needed if isinstance(shard, Remote) and not shard.local]

    def downloads(self) -> list[Remote]:
        return [shard for shard in self.remote_shards() if shard.keep]


def _with_quantizer(plan: Plan, runtime: PathLike | None) -> Plan:
    """Gives ggml's own to the tensors whose types have no kernel here."""
    kinds = {t.name: t.type for t in plan.tensors if t.method is Method.ENCODED and t.type.name in FROM_GGML}
    if not kinds:
        return plan
    quantizer = find_quantizer(runtime, sorted(set(kinds.values())))
    return replace(plan, tensors=tuple(replace(t, quantizer=quantizer) if t.name in kinds else t for t in plan.tensors))
