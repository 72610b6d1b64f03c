"""numba's cache of compiled kernels, as a mere short cut: if it is damaged or full, they are compiled afresh."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


class ForgivingCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        key = self._index_key(signature, context.codegen())
        try:
            saved_key, code, checksum = self._cache_file.load(key) or (None, b"", 0)
            # Damaged machine code might run, and a full disk can leave another kernel's under this name.
            if saved_key == key and zlib.crc32(code) == checksum:
                return self._impl.rebuild(context, pickle.loads(code))
        except Exception:  # a pickle can fail in any way
            with suppress(OSError):
                self.flush()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            if self._impl.check_cachable(result):
                self._impl.locator.ensure_cache_path()
                key, code = self._index_key(signature, result.codegen), dumps(self._impl.reduce(result))
                self._cache_file.save(key, (key, code, zlib.crc32(code)))
