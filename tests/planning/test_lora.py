"""Why an adapter at run time needs `portable` on b9222."""

import subprocess

import gguf
import numpy as np

import gguf_tools
from tests.support.corpus import LLAMA
from tests.support.files import gguf_tensors
from tests.support.runtimes import need, nmse


def write_adapter(path):
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for half, shape in ("a", (4, 256)), ("b", (256, 4)):
        writer.add_tensor(f"blk.0.attn_output.weight.lora_{half}", random.normal(0, 0.2, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_b9222_multiplies_an_adapter_by_the_side_tensor(tmp_path, out):
    runtime, adapter, results = need("b9222"), tmp_path / "adapter.gguf", tmp_path / "results.gguf"
    write_adapter(adapter)

    def logits(*flags):
        prompt = next(text for n in range(4, 40) if len(runtime.tokenize(out, [text := "q" * n], True)[0]) % 4 == 0)
        command = runtime.home / "bin/llama-results", "-m", out, "-p", prompt, "-o", results, "-c", "256", "-t", "1"
        subprocess.run([*command, *flags], check=True, capture_output=True)
        return np.array(gguf_tensors(results)["logits"].data)

    effects = {}
    for target in "b9222", "portable":
        gguf_tools.convert(LLAMA, out, target=target, sync=False)
        effects[target] = nmse(logits("--lora", adapter), logits())
    assert 0.05 < effects["portable"] > 50 * effects["b9222"], effects
