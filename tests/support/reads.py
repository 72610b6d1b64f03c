"""Watches, and disturbs, what a conversion in this process reads."""

from collections import Counter

from gguf_tools.storage import Reader


def count_reads(monkeypatch, before=lambda count: None):
    """The bytes of weights that are read from now on, by file. `before` hears their sum before each read."""
    counts, fill = Counter(), Reader.fill

    def counting(reader, blob, offset, buffer):
        if blob.label.endswith(".safetensors"):
            before(counts.total())
            counts[blob.label] += buffer.nbytes
        fill(reader, blob, offset, buffer)

    monkeypatch.setattr(Reader, "fill", counting)
    return counts


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
