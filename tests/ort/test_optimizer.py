"""What depends on the machine that onnxruntime runs on: its providers and its log."""

import onnxruntime
import pytest

import workbench as wb
from tests import oracle
from workbench.ort import optimizer
from workbench.worker.client import Runtime

CUDA = "CUDAExecutionProvider"


@pytest.mark.skipif(CUDA in onnxruntime.get_available_providers(), reason="it needs a provider that does not load")
def test_a_provider_that_is_listed_and_does_not_load_gives_no_result(monkeypatch):
    call = Runtime.call

    def listing_cuda(runtime, function, *arguments):
        """Stand in for onnxruntime-gpu on a machine without CUDA, which lists the provider all the same."""
        answer = call(runtime, function, *arguments)
        return (answer[0], [CUDA, *answer[1]]) if function is optimizer.installed else answer

    monkeypatch.setattr(Runtime, "call", listing_cuda)
    with pytest.raises(wb.WorkbenchError, match=f"{CUDA} failed to load"):
        wb.runtime(oracle.parse("g (float[N] x) => (float[N] y) { y = Neg(x) }"), provider="cuda")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_the_log_is_read_from_a_narrow_or_a_wide_stream(encoding):
    line = "[I:onnxruntime:, graph_transformer.cc:15 Apply] GraphTransformer GeluFusionL2 modified: 1 with status: OK"
    assert optimizer.log_lines(f"\x1b[0;93m{line}\x1b[m\r\n{line}\n".encode(encoding)) == [line, line]
