"""Decodes images in worker processes, where threads cannot keep up with a GPU.

Reading, decoding and resizing release the GIL, but each image must take it back several times, and many
threads queue for it. The workers run this module. Unlike those of `multiprocessing`, they do not import the
caller's `__main__`.
"""

import json
import math
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import IO, Any

import numpy as np

from edgeclf_runtime.errors import EdgeclfError, PictureError
from edgeclf_runtime.images import limits
from edgeclf_runtime.images.batching import convert_to_tensors
from edgeclf_runtime.images.decoding import ImageInput, Pixels
from edgeclf_runtime.images.preprocessing import Preprocessing

_PIPE_BYTES = 1 << 20  # Linux's default limit. Each read from the pipe takes the GIL again.
_MIN_BATCH_SIZE = 8  # Batches are smaller in a job that would end before the workers have started.


class DecoderPool:
    """Starts a process for each concurrent caller, up to `max_process_count`. Thread-safe."""

    def __init__(self, preprocessing: Preprocessing, max_process_count: int) -> None:
        self._preprocessing = preprocessing
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle_processes: queue.LifoQueue[subprocess.Popen[bytes] | None] = queue.LifoQueue()
        # Processes share no decode budget, so each must have memory for the largest image.
        for _ in range(min(max_process_count, limits.get_decode_capacity() // limits.MAX_DECODE_BYTES)):
            self._idle_processes.put(None)

    def convert_to_tensors(self, images: Sequence[ImageInput]) -> list[Pixels | PictureError]:
        """As `batching.convert_to_tensors`. Only batches of paths leave this process."""
        sources = [os.fspath(image) for image in images if isinstance(image, str | os.PathLike)]
        if len(images) < _MIN_BATCH_SIZE or len(sources) < len(images):
            return convert_to_tensors(self._preprocessing, images)
        process = self._idle_processes.get()
        try:
            process = process or self._start_process()
            assert process.stdin is not None
            assert process.stdout is not None
            _write_message(process.stdin, sources)
            return _read_tensors(process.stdout, self._preprocessing.shape)
        except (OSError, ValueError) as error:
            raise EdgeclfError(f"an image decoding process failed, or ran out of memory: {error}") from error
        finally:
            self._idle_processes.put(process)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            with suppress(BrokenPipeError), process:  # Closes the pipes and waits.
                pass

    def _start_process(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, json.dumps(asdict(self._preprocessing))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )
        self._processes.append(process)
        if sys.platform == "linux":
            import fcntl

            assert process.stdout is not None
            with suppress(PermissionError):  # Over the user's quota. The default size is only slower.
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return process


def _write_message(stream: IO[bytes], header: list[Any], payload: bytes = b"") -> None:
    """A request is a JSON line of paths. A reply is one of errors or nulls, then a tensor per null."""
    stream.write(json.dumps(header).encode() + b"\n" + payload)
    stream.flush()


def _read_tensors(stream: IO[bytes], shape: tuple[int, ...]) -> list[Pixels | PictureError]:
    errors = json.loads(stream.readline())
    batch_shape = (errors.count(None), *shape)
    tensors = iter(np.frombuffer(stream.read(math.prod(batch_shape)), np.uint8).reshape(batch_shape))
    return [next(tensors) if error is None else PictureError(error) for error in errors]


def _serve_requests(preprocessing: Preprocessing) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    with suppress(BrokenPipeError):  # The parent has exited.
        for line in sys.stdin.buffer:
            results = convert_to_tensors(preprocessing, json.loads(line))
            errors = [str(result) if isinstance(result, PictureError) else None for result in results]
            payload = b"".join(result.tobytes() for result in results if not isinstance(result, PictureError))
            _write_message(sys.stdout.buffer, errors, payload)


if __name__ == "__main__":
    _serve_requests(Preprocessing(**json.loads(sys.argv[1])))
