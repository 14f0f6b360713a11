"""`exports.json`, all that the runtime reads of a run, and the resolution of a MODEL argument."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, model_validator

from edgeclf_runtime.errors import ModelError
from edgeclf_runtime.files import write_json
from edgeclf_runtime.model.file import ModelFile
from edgeclf_runtime.model.schema import Precision
from edgeclf_runtime.validation import VersionedDocument, parse_document

FORMAT_VERSION = 1
EXPORTS_FILE = "exports.json"
BUILT_IN_DIRECTORY = Path(__file__).parents[1] / "built_in"
GENERAL_MODEL = "general"


class _ExportedFileDocument(BaseModel, extra="forbid", strict=True):
    name: str
    precision: Precision
    hash: str
    verdict: Literal["pass", "inconclusive", "fail"]


class _ExportsDocument(VersionedDocument, strict=True):
    """The stored form of `Exports`. These field names are the file format: never rename one."""

    files: list[_ExportedFileDocument]
    recommended: str

    @model_validator(mode="after")
    def _check_recommended_file(self) -> Self:
        if all(file.name != self.recommended for file in self.files):
            raise ValueError(f'recommended: "{self.recommended}" is not among the files')
        return self


@dataclass(frozen=True)
class ExportedFile:
    name: str
    precision: Precision
    hash: str
    verdict: str


@dataclass(frozen=True)
class Exports:
    files: tuple[ExportedFile, ...]
    recommended: str

    def write(self, run_directory: Path) -> None:
        files = [
            {"name": file.name, "precision": file.precision, "hash": file.hash, "verdict": file.verdict}
            for file in self.files
        ]
        document = {"format_version": FORMAT_VERSION, "files": files, "recommended": self.recommended}
        write_json(run_directory / EXPORTS_FILE, document)

    @classmethod
    def read(cls, run_directory: Path) -> Self:
        path = run_directory / EXPORTS_FILE
        if not path.is_file():
            raise ModelError(
                f"{run_directory} holds no exported model: "
                f"if it is a run, try `edgeclf export {run_directory}`"
            )
        try:
            document = parse_document(_ExportsDocument, path.read_bytes(), FORMAT_VERSION)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error
        except ValueError as error:
            raise ModelError(f"{path} is damaged ({error}): export the run again") from error
        files = (ExportedFile(file.name, file.precision, file.hash, file.verdict) for file in document.files)
        return cls(tuple(files), document.recommended)


def read_exported_model(run_directory: Path, file: ExportedFile) -> ModelFile:
    model = ModelFile.read(run_directory / file.name)
    if model.hash != file.hash:
        raise ModelError(f"{model.name} has changed since it was exported: export the run again")
    return model


def is_model_path(model: str | os.PathLike[str]) -> bool:
    """Whether `model` is a file or a run. A directory of photos does not hide a built-in of its name."""
    return Path(model).is_file() or Path(model, EXPORTS_FILE).exists()


def read_local_model(model: str | os.PathLike[str], precision: str | None = None) -> ModelFile:
    """Read a file, a built-in name, or a run: its file of this `precision`, or the one that it recommends."""
    path = Path(model)
    built_in_paths = {file.stem: file for file in BUILT_IN_DIRECTORY.glob("*.onnx")}
    if os.fspath(model) in built_in_paths and not is_model_path(model):
        return ModelFile.read(built_in_paths[os.fspath(model)])
    if not path.exists():
        names = "".join(f', "{name}"' for name in (*built_in_paths, GENERAL_MODEL))
        raise ModelError(f"no model {path}: give an .onnx file{names} or a run directory")
    if not path.is_dir():
        return ModelFile.read(path)
    exports = Exports.read(path)
    for file in exports.files:
        is_requested = file.precision == precision if precision else file.name == exports.recommended
        if is_requested:
            return read_exported_model(path, file)
    raise ModelError(f"{path} has no {precision} file: run `edgeclf export {path} --quantize`")
