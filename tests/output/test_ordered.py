import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gguf_tools
from gguf_tools import CancelledError, OptionError, OutputError, SourceError
from tests.support.corpus import LLAMA, MIXTRAL, writable_copy
from tests.support.files import edit_tensors


class Upload:
    """Has nothing but `write`, and keeps what it is given."""

    def __init__(self, before_write=lambda count: None):
        self.parts, self.before_write = [], before_write

    def write(self, data):
        self.before_write(len(self.parts))
        self.parts.append(data)

    @property
    def content(self):
        return b"".join(self.parts)


@pytest.mark.parametrize("threads", [1, 7])
def test_a_stream_gets_the_files_bytes_and_their_number_is_known_first(threads, out):
    size = gguf_tools.plan(MIXTRAL, upload := Upload(), target="portable").size
    assert upload.parts == []
    report = gguf_tools.convert(MIXTRAL, upload, threads=threads, target="portable")
    assert (len(upload.content), report.size, report.output) == (size, size, None)
    assert report.tensors == gguf_tools.convert(MIXTRAL, out, target="portable", sync=False).tensors
    assert upload.content == out.read_bytes()


def test_a_pipe_that_takes_little_at_a_time(out):
    class Narrow(io.FileIO):
        def write(self, data):
            return super().write(data[:4001])

    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, ThreadPoolExecutor() as threads:
        received = threads.submit(pipe.read)
        with Narrow(writing, "w") as narrow:
            gguf_tools.convert(LLAMA, narrow)
        assert received.result() == gguf_tools.convert(LLAMA, out, sync=False).output.read_bytes()


def test_a_vocabulary_alone(out):
    gguf_tools.convert(LLAMA, upload := Upload(), vocab_only=True)
    assert upload.content == gguf_tools.convert(LLAMA, out, vocab_only=True).output.read_bytes()


def test_a_stream_that_breaks_is_an_output_error():
    def hang_up(count):
        if count == 9:
            raise BrokenPipeError("the reader left")

    with pytest.raises(OutputError, match="the reader left"):
        gguf_tools.convert(LLAMA, Upload(hang_up), threads=4)
    assert not [thread for thread in threading.enumerate() if thread.name == "gguf-tools"]


def test_a_bad_value_is_reported_while_later_chunks_wait(tmp_path):
    with edit_tensors(folder := writable_copy(LLAMA, tmp_path)) as tensors:
        tensors["model.layers.0.self_attn.q_proj.weight_scale"][0, 0] = float("nan")
    with pytest.raises(SourceError, match="q_proj"):
        gguf_tools.convert(folder, Upload(), threads=6)
    assert not [thread for thread in threading.enumerate() if thread.name == "gguf-tools"]


def test_a_stream_stays_short_if_the_source_changed(tmp_path):
    folder, upload = writable_copy(LLAMA, tmp_path), Upload()

    def touch_at_the_end(done, total):
        if done == total:
            os.utime(next(folder.glob("*.safetensors")), ns=(0, 0))

    with pytest.raises(SourceError, match="changed"):
        gguf_tools.convert(folder, upload, progress=touch_at_the_end)
    assert len(upload.content) == gguf_tools.plan(folder).size - 1


def test_a_cancelled_stream_stays_short():
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        gguf_tools.convert(LLAMA, upload := Upload(lambda count: count == 5 and cancel.set()), cancel=cancel)
    assert len(upload.content) < gguf_tools.plan(LLAMA).size


def test_a_stream_cannot_be_split():
    with pytest.raises(OptionError, match="split"):
        gguf_tools.plan(LLAMA, Upload(), split_max_tensors=5)
