"""The process that measures one case. Imports are deferred, because they are most of the load time."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from edgeclf_runtime.errors import EdgeclfError

if TYPE_CHECKING:
    from edgeclf.benchmark.messages import LoadRequest, Reply
    from edgeclf_runtime.images.decoding import ImageInput, Pixels

_MIN_FRAMES_PER_ROUND = 3
_WHOLE_FRAME_TIME_FRACTION = 0.7  # The remainder of a round measures the stages.


class _TimedBackend[Outputs]:
    """Records when inference starts and ends, which splits a real `predict` call into stages."""

    def __init__(self, name: str, run: Callable[[Pixels], Outputs]) -> None:
        self.name = name
        self.start_time = 0.0
        self.end_time = 0.0
        self._run = run

    def run(self, batch: Pixels) -> Outputs:
        self.start_time = time.perf_counter()
        outputs = self._run(batch)
        self.end_time = time.perf_counter()
        return outputs


class _TimedPipeline:
    def __init__(self, request: LoadRequest) -> None:
        from edgeclf_runtime.loading import read_model

        model = read_model(request.model_path)
        self._preprocessing = preprocessing = model.info.preprocessing
        self._backend: _TimedBackend[object]
        self.predict: Callable[[ImageInput], object]
        if request.run_directory is None:
            from edgeclf_runtime.classifier import Classifier

            classifier = Classifier(model, request.backend, request.threads)
            self._backend = classifier.engine = _TimedBackend(request.backend, classifier.engine.run)
            self.predict = classifier.predict
        else:
            from edgeclf.benchmark.torch_runner import create_source_runner

            runner = create_source_runner(Path(request.run_directory), request.threads)
            self._backend = backend = _TimedBackend(request.backend, runner)
            self.predict = lambda image: backend.run(preprocessing.to_tensor(image)[None]).argmax()

    def time_frame(self, image: ImageInput) -> float:
        start_time = time.perf_counter()
        self.predict(image)
        return time.perf_counter() - start_time

    def time_stages(self, image: ImageInput) -> tuple[float, float, float, float]:
        """In seconds. Resizing is the time before inference, less a separately timed decode."""
        decode_seconds = self._time_decode(image) if isinstance(image, bytes) else 0.0
        start_time = time.perf_counter()
        self.predict(image)
        end_time = time.perf_counter()
        return (
            decode_seconds,
            self._backend.start_time - start_time - decode_seconds,
            self._backend.end_time - self._backend.start_time,
            end_time - self._backend.end_time,
        )

    def _time_decode(self, encoded: bytes) -> float:
        from edgeclf_runtime.images.decoding import decode_image

        size = self._preprocessing.width, self._preprocessing.height
        start_time = time.perf_counter()
        decode_image(encoded, size, self._preprocessing.resize, self._preprocessing.crop_ratio)
        return time.perf_counter() - start_time


def _cycle_frames(directory: Path) -> Iterator[ImageInput]:
    """Read one frame at a time, so that the frames do not count towards the peak memory."""
    import numpy as np

    for path in itertools.cycle(sorted(directory.iterdir())):
        yield np.load(path) if path.suffix == ".npy" else path.read_bytes()


def _collect_samples[Sample](
    measure: Callable[[ImageInput], Sample], frames: Iterator[ImageInput], seconds: float, min_count: int
) -> list[Sample]:
    deadline = time.perf_counter() + seconds
    samples: list[Sample] = []
    while len(samples) < min_count or time.perf_counter() < deadline:
        samples.append(measure(next(frames)))
    return samples


def _get_peak_memory_bytes() -> int:
    if sys.platform == "linux":  # On Linux, `ru_maxrss` is inherited from the parent.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    elif sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _handle_requests(lines: Iterator[bytes]) -> Iterator[Reply]:
    first_line = next(lines)
    start_time = time.perf_counter()
    from edgeclf.benchmark import messages

    try:
        request = messages.parse_request(messages.LoadRequest, first_line)
        pipeline = _TimedPipeline(request)
        yield messages.LoadReply(load_seconds=time.perf_counter() - start_time)

        whole_frames = _cycle_frames(Path(request.frame_directory))
        stage_frames = _cycle_frames(Path(request.frame_directory))
        for line in lines:
            duration = messages.parse_request(messages.MeasureRequest, line).duration_seconds
            whole_duration = duration * _WHOLE_FRAME_TIME_FRACTION
            pipeline.predict(next(stage_frames))  # Refills the CPU caches after the previous case.
            yield messages.MeasureReply(
                frame_seconds=_collect_samples(
                    pipeline.time_frame, whole_frames, whole_duration, _MIN_FRAMES_PER_ROUND
                ),
                stage_seconds=_collect_samples(
                    pipeline.time_stages, stage_frames, duration - whole_duration, 1
                ),
                peak_memory_bytes=_get_peak_memory_bytes(),
            )
    except EdgeclfError as error:
        yield messages.ErrorReply(message=str(error))


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # Keeps libraries' output out of the replies.
        for reply in _handle_requests(sys.stdin.buffer):
            replies.write(reply.to_line())
            replies.flush()


if __name__ == "__main__":
    main()
