import pytest

from runpack.runs.causes import diagnose
from runpack.runs.record import Failure, Record


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("MemoryError", "out_of_memory"),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 1.00 PiB", "out_of_memory"),
        ("  what():  std::bad_alloc", "out_of_memory"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "gpu_out_of_memory"),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate", "gpu_out_of_memory"),
        ("RuntimeError: Gloo connectFullMesh failed with no error", "rendezvous"),
        ("ValueError: bad batch", None),
    ],
)
def test_a_librarys_own_words_give_the_cause(output, cause):
    assert diagnose(Failure(code=1, step="main", node="node1", output=output), Record.model_construct())[0] == cause
