"""llama.cpp's own converter, from the source package of 0.3.38."""

import subprocess
import sys

from tests.support.runtimes import need

# It knows tokenizers by a hash, so it has to be told the splitting rule of a fixture's.
SCRIPT = """
import sys
home, pre, *arguments = sys.argv[1:]
sys.path[:0] = [home, home + "/gguf-py"]
import convert_hf_to_gguf, conversion.base
conversion.base.TextModel.get_vocab_base_pre = lambda *_: pre
sys.argv[1:] = arguments
convert_hf_to_gguf.main()
"""


def convert_with_peer(source, out, pre, *flags):
    home = need("0.3.38").home / "vendor/llama.cpp"
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, home, pre, source, "--outfile", out, *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return out
