"""Importance matrices in both of llama-imatrix's formats."""

import struct

import gguf
import numpy as np


def write_imatrix(path, entries):
    """`entries` has, for each weight, a row for each of its matrices."""
    writer = gguf.GGUFWriter(path, "")
    writer.add_array("imatrix.datasets", ["text"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, sums in entries.items():
        writer.add_tensor(f"{name}.in_sum2", np.float32(sums))
        writer.add_tensor(f"{name}.counts", np.ones((len(sums), 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_old_imatrix(path, entries):
    parts = [
        struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, sums.size) + np.float32(sums).tobytes()
        for name, sums in entries.items()
    ]
    path.write_bytes(struct.pack("<i", len(parts)) + b"".join(parts))
    return path
