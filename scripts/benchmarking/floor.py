"""The floor, a plain copy: floor.py FOLDER OUT BYTES [sync]. It reads the folder's shards again if they are too few."""

import os
import sys
from itertools import cycle
from pathlib import Path


def copy(folder, out, left, sync):
    buffer = memoryview(bytearray(1 << 20))
    with open(out, "wb", buffering=0) as target:
        for shard in cycle(sorted(Path(folder).glob("*.safetensors"))):
            with open(shard, "rb", buffering=0) as source:
                while left and (count := source.readinto(buffer[:left])):
                    target.write(buffer[:count])
                    left -= count
            if not left:
                break
        if sync:
            os.fsync(target.fileno())


if __name__ == "__main__":
    copy(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4:] == ["sync"])
