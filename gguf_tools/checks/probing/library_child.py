"""A script that serves one libllama: a request in JSON on each line of stdin, and its answer on a line of stdout.

It imports only the standard library, so that the build finds its own C++ runtime and not numpy's.
"""

import ctypes
import json
import math
import os
import re
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any, ClassVar

MOST_TOKENS = 16  # of a prompt
RANKING = 4  # the pooling that ends in a classifier
GPU_KINDS = (1, 2)  # discrete and integrated
FLOAT_FORMATS = {0: "f", 1: "e"}  # by ggml's type
COMPUTED = 16  # a flag that the nodes of a branch not taken lack: they hold whatever was in memory
VIEWS = ("NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")
PRODUCTS = ("MUL_MAT", "MUL_MAT_ID")
WEIGHT = re.compile(r"[\w.]+\.weight")  # a copy on another device has more around it
CALLBACK = ctypes.CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)
# The callback has another place in each build's context parameters, so it is found by the defaults around it:
# no function, no data for it, and F16 for the cached keys and values.
UNSET_CALLBACK = struct.pack("PPii", 0, 0, 1, 1)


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


class Tensor(ctypes.Structure):
    _fields_: ClassVar = [
        ("type", c_int32),
        ("buffer", c_void_p),
        ("shape_and_strides", ctypes.c_int64 * 8),
        ("operation", c_int32 * 17),
        ("flags", c_int32),
        ("sources", c_void_p * 10),
        ("view_and_data", c_void_p * 3),
        ("name", c_char * 64),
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
    "get_memory": (c_void_p, c_void_p),
    "set_embeddings": (None, c_void_p, c_bool),
    "pooling_type": (c_int32, c_void_p),
    "get_embeddings": (c_void_p, c_void_p),
    "get_embeddings_seq": (c_void_p, c_void_p, c_int32),
    "model_n_embd_out": (c_int32, c_void_p),
    "model_n_cls_out": (c_uint32, c_void_p),
}
ADAPTER_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "adapter_lora_init": (c_void_p, c_void_p, c_char_p),
    "set_adapters_lora": (c_int32, c_void_p, c_void_p, c_size_t, c_void_p),
}
GGML_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "backend_reg_count": (c_size_t,),
    "backend_load_all": (None,),
    "backend_load_all_from_path": (None, c_char_p),
    "backend_dev_count": (c_size_t,),
    "backend_dev_get": (c_void_p, c_size_t),
    "backend_dev_by_name": (c_void_p, c_char_p),
    "backend_dev_type": (c_int32, c_void_p),
    "backend_dev_name": (c_char_p, c_void_p),
    "backend_dev_description": (c_char_p, c_void_p),
    "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "get_name": (c_void_p, c_void_p),
    "op_desc": (c_char_p, c_void_p),
    "is_contiguous": (c_bool, c_void_p),
    "nelements": (ctypes.c_int64, c_void_p),
}


MTMD_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "context_params_default": (ModelParameters,),
    "init_from_file": (c_void_p, c_char_p, c_void_p, ModelParameters),
    "default_marker": (c_char_p,),
    "bitmap_init": (c_void_p, c_uint32, c_uint32, c_char_p),
    "input_chunks_init": (c_void_p,),
    "input_chunks_size": (c_size_t, c_void_p),
    "input_chunks_get": (c_void_p, c_void_p, c_size_t),
    "input_chunk_get_type": (c_int32, c_void_p),
    "tokenize": (c_int32, c_void_p, c_void_p, c_char_p, c_void_p, c_size_t),
    "encode_chunk": (c_int32, c_void_p, c_void_p),
    "get_output_embd": (POINTER(ctypes.c_float), c_void_p),
}


class Functions:
    def __init__(self, libraries: list[ctypes.CDLL], prefix: str, signatures: dict[str, tuple[Any, ...]]) -> None:
        for name, (result, *arguments) in signatures.items():
            library = next((each for each in libraries if hasattr(each, prefix + name)), libraries[0])
            function = getattr(library, prefix + name)
            function.restype, function.argtypes = result, arguments
            setattr(self, name, function)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(name)  # only here so that type checkers know what the attributes are


class Tracer:
    """llama.cpp's evaluation callback. `nodes` is None if this build's structures are not the ones known here."""

    def __init__(self, ggml: Functions, pattern: str, parameters: ContextParameters) -> None:
        self.ggml, self.pattern, self.weight = ggml, re.compile(pattern), ""
        self.callback = CALLBACK(self.visit)
        place = bytes(parameters).find(UNSET_CALLBACK, 0, 256)
        self.nodes: list[tuple[str, str, bool, float]] | None = None
        if place >= 0:
            self.nodes = []
            struct.pack_into("P", parameters, place, ctypes.cast(self.callback, c_void_p).value)

    def visit(self, address: int, is_asking: bool, _: object) -> bool:
        """Each node is offered before it is computed, and shown afterwards if it was wanted."""
        if self.nodes is None or self.ggml.get_name(address) != address + Tensor.name.offset:
            self.nodes = None
            return not is_asking
        node, operation = Tensor.from_address(address), self.ggml.op_desc(address).decode()
        name = node.name.decode(errors="replace")
        weights = [
            WEIGHT.search(Tensor.from_address(each).name.decode(errors="replace")) for each in node.sources if each
        ]
        self.weight = next((found[0] for found in weights if found), self.weight)
        count = self.ggml.nelements(address)
        if is_asking:
            is_readable = (
                count and node.flags & COMPUTED and node.type in FLOAT_FORMATS and self.ggml.is_contiguous(address)
            )
            return bool(is_readable and operation not in VIEWS and any(map(self.pattern.search, (name, self.weight))))
        layout = struct.Struct(f"{count}{FLOAT_FORMATS[node.type]}")
        data = ctypes.create_string_buffer(layout.size)
        self.ggml.backend_tensor_get(address, data, 0, layout.size)
        values: Sequence[float] = layout.unpack(data)
        if operation not in PRODUCTS and not math.isfinite(sum(values)):
            values = [value for value in values if value != -math.inf] or [0]  # masks are made of it
        peak = max(max(values), -min(values)) if math.isfinite(sum(values)) else math.inf
        self.nodes.append((name, self.weight, operation in PRODUCTS and bool(weights[0]), peak))
        return True


class Llama(Functions):
    def __init__(self, path: str) -> None:
        folder, library = os.path.dirname(path), ctypes.CDLL(path)
        self.library = library
        super().__init__([library], "llama_", SIGNATURES)
        # Windows does not look for a function in a library's dependencies.
        parts = [os.path.join(folder, name) for name in ("ggml.dll", "ggml-base.dll") if path.endswith(".dll")]
        self.ggml = ggml = Functions([library, *map(ctypes.CDLL, parts)], "ggml_", GGML_SIGNATURES)
        # Release builds keep even the CPU's back end in a library that has to be asked for.
        if not ggml.backend_reg_count():
            ggml.backend_load_all_from_path(os.fsencode(folder))
        if not ggml.backend_reg_count():
            ggml.backend_load_all()
        self.backend_init()

    def gpus(self) -> list[tuple[str, str]]:
        ggml = self.ggml
        return [
            (ggml.backend_dev_name(device).decode(), ggml.backend_dev_description(device).decode(errors="replace"))
            for device in map(ggml.backend_dev_get, range(ggml.backend_dev_count()))
            if ggml.backend_dev_type(device) in GPU_KINDS
        ]

    def ids(self, vocabulary: int, text: str, framed: bool = False) -> list[int]:
        data = text.encode()
        ids = (c_int32 * (4 * len(data) + 16))()
        return list(ids[: self.tokenize(vocabulary, data, len(data), ids, len(ids), framed, True)])

    def adapt(self, model: int, session: int, path: str) -> bool:
        """These functions are looked for only here, as older builds have others."""
        functions = Functions([self.library], "llama_", ADAPTER_SIGNATURES)
        adapter = c_void_p(functions.adapter_lora_init(model, os.fsencode(path)))  # freed with the model
        share = ctypes.c_float(1)
        return bool(adapter) and not functions.set_adapters_lora(session, ctypes.byref(adapter), 1, ctypes.byref(share))

    def vectors(self, model: int, session: int, tokens: int) -> tuple[int, int, int]:
        """Their address, count and width."""
        if (pooling := self.pooling_type(session)) <= 0:
            return self.get_embeddings(session), tokens, self.model_n_embd_out(model)
        width = self.model_n_cls_out(model) if pooling == RANKING else self.model_n_embd_out(model)
        return self.get_embeddings_seq(session, 0), 1, width

    def answer(
        self,
        model: str,
        prompt: str,
        context: int,
        threads: int,
        gpu: str | None,
        texts: Sequence[str] = (),
        trace: str | None = None,
        adapter: str | None = None,
    ) -> dict[str, Any] | None:
        """None for a refusal. The prompt's logits go to a file, or an encoder's vectors."""
        with ExitStack() as held:
            parameters = self.model_default_params()
            devices = (c_void_p * 2)(self.ggml.backend_dev_by_name(gpu.encode()) if gpu else None)
            parameters.devices = ctypes.addressof(devices)
            if not (loaded := self.model_load_from_file(os.fsencode(model), parameters)):
                return None
            held.callback(self.model_free, loaded)
            vocabulary = self.model_get_vocab(loaded)

            parameters = self.context_default_params()
            parameters.context, parameters.batch, parameters.step = context, 2 * MOST_TOKENS, 2 * MOST_TOKENS
            tracer = None if trace is None else Tracer(self.ggml, trace, parameters)
            if not (session := self.init_from_model(loaded, parameters)):
                return None
            held.callback(self.free, session)
            if adapter and not self.adapt(loaded, session, adapter):
                return None
            self.set_n_threads(session, threads, threads)
            is_encoder = not self.get_memory(session)
            self.set_embeddings(session, is_encoder)

            ids = self.ids(vocabulary, prompt, framed=True)[:MOST_TOKENS]
            tokens, wanted = (c_int32 * len(ids))(*ids), (c_bool * len(ids))(*[True] * len(ids))
            batch = self.batch_get_one(tokens, len(ids))
            batch.wanted = wanted
            if self.decode(session, batch):
                return None
            if is_encoder:
                address, rows, width = self.vectors(loaded, session, len(ids))
            else:
                address, rows, width = self.get_logits(session), len(ids), self.vocab_n_tokens(vocabulary)
            with open("logits", "wb") as file:
                file.write(ctypes.string_at(address, 4 * rows * width))
            return {
                "tokens": rows,
                "ids": [self.ids(vocabulary, text) for text in texts],
                "nodes": tracer and tracer.nodes,
            }


def see(llama: Llama, path: str, model: str, projector: str, side: int, count: int) -> list[float] | None:
    """With the libmtmd that lies beside libllama. The picture's marker is the whole prompt."""
    folder, name = os.path.split(path)
    mtmd = Functions([ctypes.CDLL(os.path.join(folder, name.replace("llama", "mtmd")))], "mtmd_", MTMD_SIGNATURES)
    loaded = llama.model_load_from_file(os.fsencode(model), llama.model_default_params())
    parameters = mtmd.context_params_default()
    struct.pack_into("?", parameters, 0, False)  # no GPU
    if not (context := loaded and mtmd.init_from_file(os.fsencode(projector), loaded, parameters)):
        return None
    marker, chunks = ctypes.create_string_buffer(mtmd.default_marker()), mtmd.input_chunks_init()
    # Newer builds take the length next, where older ones take two flags that do not matter here.
    text = struct.pack("PN??", ctypes.addressof(marker), len(marker.value), False, True)
    mtmd.tokenize(context, chunks, text, ctypes.byref(c_void_p(mtmd.bitmap_init(side, side, bytes(3 * side**2)))), 1)
    for index in range(mtmd.input_chunks_size(chunks)):
        chunk = mtmd.input_chunks_get(chunks, index)
        if mtmd.input_chunk_get_type(chunk) and not mtmd.encode_chunk(context, chunk):
            return list(mtmd.get_output_embd(context)[:count])
    return None


def serve(path: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the library prints goes to the log
    try:
        llama = Llama(path)
    except (OSError, AttributeError) as error:
        sys.exit(str(error))
    print(json.dumps(llama.gpus()), file=answers, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        answer = see(llama, path, **request) if "projector" in request else llama.answer(**request)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
