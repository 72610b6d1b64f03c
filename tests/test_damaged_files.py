"""Whatever a file holds, only a ConversionError comes out. scripts/fuzz searches far longer."""

import pytest

from tests.support.fuzzing import PARSERS, Fuzzer, mutate


@pytest.mark.parametrize("parser", PARSERS)
def test_only_conversion_errors_come_out(parser, tmp_path):
    fuzzer = Fuzzer(parser, tmp_path)
    outcomes = {fuzzer.run(mutate(fuzzer.seeds[seed % len(fuzzer.seeds)], seed)) for seed in range(300)}
    assert outcomes == {"accepted", "refused"}
