"""A script that serves one libllama: a request in JSON on each line of stdin, and its answer on a line of stdout.

It imports only the standard library, so that the build finds its own C++ runtime and not numpy's.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any, ClassVar

MOST_TOKENS = 16  # of a prompt
NO_DEVICES = (c_void_p * 1)()


# Every build has other parameters. These are passed by value, which still works if ours are longer than the build's,
# so only the first fields, which have not moved in years, are named.
class ModelParameters(ctypes.Structure):
    _fields_: ClassVar = [("devices", c_void_p), ("rest", c_void_p * 127)]


class ContextParameters(ctypes.Structure):
    _fields_: ClassVar = [("context", c_uint32), ("batch", c_uint32), ("step", c_uint32), ("rest", c_void_p * 126)]


class Batch(ctypes.Structure):
    _fields_: ClassVar = [
        ("count", c_int32),
        ("arrays", c_void_p * 5),
        ("wanted", POINTER(c_bool)),
        ("rest", c_void_p * 25),
    ]


# The result, and then the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "backend_init": (None,),
    "model_default_params": (ModelParameters,),
    "model_load_from_file": (c_void_p, c_char_p, ModelParameters),
    "model_free": (None, c_void_p),
    "model_get_vocab": (c_void_p, c_void_p),
    "vocab_n_tokens": (c_int32, c_void_p),
    "tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "context_default_params": (ContextParameters,),
    "init_from_model": (c_void_p, c_void_p, ContextParameters),
    "set_n_threads": (None, c_void_p, c_int32, c_int32),
    "free": (None, c_void_p),
    "batch_get_one": (Batch, c_void_p, c_int32),
    "decode": (c_int32, c_void_p, Batch),
    "get_logits": (c_void_p, c_void_p),
}


class Llama:
    def __init__(self, path: str) -> None:
        folder = os.path.dirname(path)
        self.library = ctypes.CDLL(path)
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(self.library, f"llama_{name}")
            function.restype, function.argtypes = result, arguments
        # Release builds keep even the CPU's back end in a library that has to be asked for.
        ggml = ctypes.CDLL(os.path.join(folder, "ggml.dll")) if path.endswith(".dll") else self.library
        ggml.ggml_backend_reg_count.restype = c_size_t
        if not ggml.ggml_backend_reg_count():
            ggml.ggml_backend_load_all_from_path(os.fsencode(folder))
        if not ggml.ggml_backend_reg_count():
            ggml.ggml_backend_load_all()
        self.backend_init()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self.library, f"llama_{name}")
        return function

    def ids(self, vocabulary: int, text: str, framed: bool = False) -> list[int]:
        data = text.encode()
        ids = (c_int32 * (4 * len(data) + 16))()
        return list(ids[: self.tokenize(vocabulary, data, len(data), ids, len(ids), framed, True)])

    def answer(self, model: str, prompt: str, texts: list[str], context: int, threads: int) -> list[list[int]] | None:
        """The ids of the texts, or None for a refusal. The prompt's logits go to a file."""
        with ExitStack() as held:
            parameters = self.model_default_params()
            parameters.devices = ctypes.addressof(NO_DEVICES)
            if not (loaded := self.model_load_from_file(os.fsencode(model), parameters)):
                return None
            held.callback(self.model_free, loaded)
            vocabulary = self.model_get_vocab(loaded)

            parameters = self.context_default_params()
            parameters.context, parameters.batch, parameters.step = context, 2 * MOST_TOKENS, 2 * MOST_TOKENS
            if not (session := self.init_from_model(loaded, parameters)):
                return None
            held.callback(self.free, session)
            self.set_n_threads(session, threads, threads)

            ids = self.ids(vocabulary, prompt, framed=True)[:MOST_TOKENS]
            tokens, wanted = (c_int32 * len(ids))(*ids), (c_bool * len(ids))(*[True] * len(ids))
            batch = self.batch_get_one(tokens, len(ids))
            batch.wanted = wanted
            if self.decode(session, batch):
                return None
            with open("logits", "wb") as file:
                file.write(ctypes.string_at(self.get_logits(session), 4 * len(ids) * self.vocab_n_tokens(vocabulary)))
            return [self.ids(vocabulary, text) for text in texts]


def serve(path: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the library prints goes to the log
    try:
        llama = Llama(path)
    except (OSError, AttributeError) as error:
        sys.exit(str(error))
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        print(json.dumps(llama.answer(**json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
