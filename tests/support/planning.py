"""Plans, for tests that look at more than a report shows."""

from gguf_tools.architectures import find_family
from gguf_tools.parsing import parse_options
from gguf_tools.pipeline import read_source
from gguf_tools.planning import TypePolicy, make_plan
from gguf_tools.sources import local_folder
from gguf_tools.storage import Settings
from gguf_tools.tokenizer import TokenizerFiles


def plan_of(source, **options):
    reading, writing, _ = parse_options(options)
    return make_plan(read_source(source, reading).model, TypePolicy.read(writing))


def tokenizer_keys(folder, model_type, size):
    config = Settings({"model_type": model_type}, "config.json")
    return find_family(config).tokenizer(TokenizerFiles.open(local_folder(folder), config), size).metadata
