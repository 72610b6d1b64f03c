"""For the architectures that only the newest build runs."""

import gguf_tools
from tests.support.models import EXACT_NMSE, reference_logits
from tests.support.runtimes import logit_nmse, need


def assert_right_on_latest(model, folder, out):
    ids, reference = reference_logits(model)
    report = gguf_tools.convert(folder, out, sync=False)
    assert logit_nmse(need("0.3.38").logits(out, ids), reference) <= EXACT_NMSE
    return report
