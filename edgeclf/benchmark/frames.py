"""The frames on which every case is timed, passed to the workers as files in one directory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeclf.benchmark.results import FrameSet
from edgeclf.data.dataset import Dataset, DataSpec, Sample
from edgeclf.data.generated_frames import generate_jpeg, select_frame_size
from edgeclf.data.problems import Problem, ProblemKind, log_problems
from edgeclf.data.reading import read_dataset
from edgeclf_runtime.errors import InputError, PictureError
from edgeclf_runtime.files import compute_content_hash
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.images.discovery import is_image_name
from edgeclf_runtime.images.preprocessing import Preprocessing

_MAX_FRAME_COUNT = 32


def write_frames(directory: Path, data: DataSpec | None, preprocessing: Preprocessing) -> FrameSet:
    frames: Sequence[bytes | Pixels]
    if data is None:
        size = select_frame_size(preprocessing)
        frames = [generate_jpeg(size)]
        description = f"a generated {size[0]}x{size[1]} JPEG"
        frame_set = FrameSet(description, description)
    else:
        frames = _read_frames(data, preprocessing)
        hashes = [
            compute_content_hash(frame if isinstance(frame, bytes) else frame.tobytes()) for frame in frames
        ]
        noun = "images" if len(frames) > 1 else "image"
        description = f"{len(frames)} {noun} from {data.source}"
        frame_set = FrameSet(description, compute_content_hash("".join(hashes).encode()))
    for index, frame in enumerate(frames):
        if isinstance(frame, bytes):
            (directory / f"{index:03}.encoded").write_bytes(frame)
        else:
            np.save(directory / f"{index:03}.npy", frame)
    return frame_set


def _read_frames(data: DataSpec, preprocessing: Preprocessing) -> list[bytes | Pixels]:
    path = Path(data.source)
    if path.is_file() and is_image_name(path.name):
        dataset = Dataset(data, [Sample(path.name, None)], [path], ())
    else:
        dataset = read_dataset(data, unlabelled=True)
    frames = []
    problems = []
    for row in np.linspace(0, len(dataset) - 1, min(len(dataset), _MAX_FRAME_COUNT)).astype(int).tolist():
        try:
            frame = dataset.read_image(row)
            preprocessing.to_tensor(frame)
            frames.append(frame)
        except PictureError as error:
            problems.append(Problem(ProblemKind.UNREADABLE, dataset.samples[row].name, str(error)))
    if not frames:
        raise InputError(f"{data.source} has no readable image to time. First error: {problems[0]}")
    log_problems(problems)
    return frames
