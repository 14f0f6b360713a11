from types import SimpleNamespace

from edgeclf_runtime import memory
from edgeclf_runtime.backends.onnx_runtime import create_session_options


def test_only_sessions_in_the_block_have_no_memory_arena(monkeypatch):
    # The real mallopt would limit the arenas of every later test.
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="linux"))
    c_library = SimpleNamespace(mallopt=lambda *_: 1)
    monkeypatch.setattr(memory, "ctypes", SimpleNamespace(CDLL=lambda _: c_library))
    with memory.use_releasable_memory():
        assert not create_session_options(1).enable_cpu_mem_arena
    assert create_session_options(1).enable_cpu_mem_arena
