"""The options that say how to read DATA."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from os import PathLike, fspath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from typer import Option

from edgeclf.options.common import PathArgument

if TYPE_CHECKING:
    from edgeclf.data.dataset import DataSpec

DataArgument = list[str] | PathArgument | Sequence[PathArgument]

_DataOption = partial(Option, rich_help_panel="Reading the data")


def list_sources(data: DataArgument) -> list[str]:
    return [fspath(data)] if isinstance(data, str | PathLike) else [fspath(source) for source in data]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    __pydantic_config__: ClassVar = {"arbitrary_types_allowed": True, "coerce_numbers_to_str": True}

    test: Annotated[
        PathArgument | None,
        _DataOption(metavar="DATA", help="The test images, if they are in a second file or directory."),
    ] = None
    images: Annotated[
        PathArgument | None,
        _DataOption(metavar="DIR", help="Where a table's images are. By default, beside the table."),
    ] = None
    file_column: Annotated[str | None, _DataOption(metavar="NAME", help="The column of file names.")] = None
    label_column: Annotated[
        list[str] | str | None,
        _DataOption(metavar="NAME", help="The column of classes. Repeat it for each column of attributes."),
    ] = None
    split_column: Annotated[
        str | None, _DataOption(metavar="NAME", help="The column of train, validation and test.")
    ] = None
    group_column: Annotated[
        str | None,
        _DataOption(metavar="NAME", help="The column of contributors or items. Each stays in one split."),
    ] = None
    group_pattern: Annotated[
        str | None,
        _DataOption(metavar="REGEX", help="The part of a file name that is its contributor or item."),
    ] = None

    def get_spec_fields(self) -> dict[str, Any]:
        """The fields of `DataSpec` that these options set."""
        values = {field.name: getattr(self, field.name) for field in fields(DataOptions)}
        columns = values.pop("label_column")
        spec_fields = {name: fspath(value) for name, value in values.items() if value is not None}
        if columns:
            label_column, *attribute_columns = [columns] if isinstance(columns, str) else columns
            spec_fields |= {"label_column": label_column, "attribute_columns": tuple(attribute_columns)}
        return spec_fields

    def build_spec(self, source: DataArgument) -> DataSpec:
        """Several sources give a pool."""
        from edgeclf.data.dataset import DataSpec  # NumPy would slow `--help`.

        specs = [DataSpec(path) for path in list_sources(source)]
        spec = specs[0] if len(specs) == 1 else DataSpec.from_members(specs)
        return replace(spec, **self.get_spec_fields())

    def build_relocated_spec(self, source: DataArgument | None, stored: DataSpec) -> DataSpec | None:
        """Where a run's `stored` data is now, or None if neither `source` nor an option overrides it."""
        if source is None and not self.get_spec_fields():
            return None
        if source is None and stored.members:
            return replace(stored, **self.get_spec_fields())
        return self.build_spec(stored.source if source is None else source)
