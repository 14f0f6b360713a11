import csv
import io
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgeclf import InputError
from edgeclf.data.dataset import Sample
from edgeclf_runtime.text import format_csv_row, normalize_class_name
from tests.support.data import read_source, write_photos

FILES = [f"{index}.jpg" for index in range(6)]
LABELS = ["hat", "blå, lang"] * 3
METADATA = [
    ["path", "split", "label", "sender_id"],
    *(
        [f"images/{index}.jpg", ["train", "val", "test"][index // 2], LABELS[index], 300 + index // 3]
        for index in range(6)
    ),
]
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 25))
KAGGLE = [
    ["label", *(f"pixel{index}" for index in range(1, 26))],
    *([index % 2, *PIXELS[index]] for index in range(6)),
]


def format_table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write_table(rows, name="t.csv"):
    Path(name).write_text(rows if isinstance(rows, str) else format_table(rows), encoding="utf-8", newline="")
    return name


VARIANTS = {
    "semicolons": lambda rows: format_table(rows, delimiter=";"),
    "tabs": lambda rows: format_table(rows, delimiter="\t"),
    "byte-order mark": lambda rows: "\ufeff" + format_table(rows),
    "Windows line ends": lambda rows: format_table(rows, lineterminator="\r\n"),
    "quoted": lambda rows: format_table(rows, quoting=csv.QUOTE_ALL),
    "empty rows": lambda rows: format_table(
        [[], rows[0], [], *rows[1:3], [""] * len(rows[0]), *rows[3:], []]
    ),
    "title": lambda rows: "Our photos, spring\n\n" + format_table(rows),
    "padded title": lambda rows: format_table([["Photos"] + [""] * (len(rows[0]) - 1), *rows], delimiter=";"),
    "untidy headers": lambda rows: format_table([[f" {title.upper()} " for title in rows[0]], *rows[1:]]),
    "index column": lambda rows: format_table(
        [[index - 1 if index else "", *row] for index, row in enumerate(rows)]
    ),
    "last column empty": lambda rows: format_table([[*row, ""] for row in rows]),
    "columns reordered": lambda rows: format_table([row[::-1] for row in rows]),
}


@pytest.fixture
def images():
    return write_photos("images", FILES)


def list_contents(dataset):
    return [(sample[1:], bytes(dataset.read_image(row))) for row, sample in enumerate(dataset.samples)]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("rows", "options"), [(METADATA, {"group_column": "sender_id"}), (KAGGLE, {})])
def test_a_table_reads_the_same_however_it_was_saved(images, variant, rows, options):
    clean, other = (
        read_source(write_table(rows), **options),
        read_source(write_table(VARIANTS[variant](rows), "v.csv"), **options),
    )
    assert list_contents(other) == list_contents(clean)
    assert len(clean) == 6 and not other.problems


@pytest.mark.parametrize(("rows", "options"), [(METADATA, {"group_column": "sender_id"}), (KAGGLE, {})])
def test_a_workbook_reads_as_its_csv(images, rows, options):
    book = openpyxl.Workbook()
    for row in [[], ["Our photos"], *rows]:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save("t.xlsx")
    dataset = read_source("t.xlsx", **options)
    assert list_contents(dataset) == list_contents(read_source(write_table(rows), **options))
    assert dataset.samples[0].name.startswith("t.xlsx line 4")


def test_a_stray_cell_in_a_sheets_far_corner_is_named():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="XFD1048576"):
        read_source("t.xlsx")


def test_columns_are_found_without_options(images):
    dataset = read_source(write_table(METADATA))
    assert dataset.samples[2] == Sample("t.csv line 4 (images/2.jpg)", "hat", "validation")


def make_museum_rows(material):
    header = ["Museumsnr", "Gjenstand", "Materiale", "Fotograf", "Filnavn", "Merknad"]
    return [
        header,
        *([f"C{index}", LABELS[index], material[index], "Ukjent", FILES[index], ""] for index in range(6)),
    ]


def test_foreign_headers_need_no_option_when_one_reading_is_possible(images):
    assert [sample.label for sample in read_source(write_table(make_museum_rows("abcdef"))).samples] == LABELS


def test_two_readings_list_the_columns(images):
    write_table(make_museum_rows("aabbaa"))
    with pytest.raises(InputError, match=r'"Gjenstand", "Materiale".*--label-column.*"Filnavn"'):
        read_source("t.csv")
    assert read_source("t.csv", label_column=" gjenstand").labels == ("blå, lang", "hat")
    with pytest.raises(InputError, match=r'no column called "x".*"Museumsnr"'):
        read_source("t.csv", label_column="x")


@pytest.mark.parametrize("cell", ["{}.jpg", "{}", "{}.JPG", r"images\{}.jpg", r"C:\old\images\{}.jpg"])
@pytest.mark.parametrize("directory", [None, "images"])
def test_file_cells_as_people_type_them(images, cell, directory):
    dataset = read_source(
        write_table([["id", "kind"], *([cell.format(index), LABELS[index]] for index in range(6))]),
        images=directory,
    )
    assert [dataset.get_path(row).read_bytes() for row in range(6)] == [
        Path(images, entry).read_bytes() for entry in FILES
    ]


def test_a_missing_file_is_never_swapped_for_its_namesake():
    write_photos(".", ["a/1.jpg", "b/2.jpg"])
    dataset = read_source(write_table("file,label\na/1.jpg,x\na/2.jpg,x\n"))
    assert [str(problem) for problem in dataset.problems] == ['t.csv line 3: no image "a/2.jpg" in .']


@pytest.mark.parametrize(
    "footer", ["Total,6", "TOTAL:,", ",Total", "Grand total,6 photos", "Sum,6\nAverage,3"]
)
def test_a_summary_row_is_not_a_missing_file(images, footer):
    dataset = read_source(
        write_table(format_table([("file", "label"), *zip(FILES, LABELS, strict=True)]) + footer)
    )
    assert len(dataset) == 6 and not dataset.problems


@pytest.mark.parametrize("last_row", ["total.jpg,hat", "total,hat", "7,sum", "7.jpg,total"])
def test_a_missing_file_in_the_last_row_is_reported(images, last_row):
    dataset = read_source(
        write_table(format_table([("file", "label"), *zip(FILES, LABELS, strict=True)]) + last_row)
    )
    assert [problem.kind for problem in dataset.problems] == ["missing-file"]


def test_an_image_named_total_is_kept():
    write_photos(".", ["first.jpg", "total.jpg"])
    assert read_source(write_table("file,label\nfirst,0\ntotal,1\n")).labels == ("0", "1")


def test_a_table_with_no_header(images):
    assert [
        sample.label for sample in read_source(write_table(zip(FILES, LABELS, strict=True))).samples
    ] == LABELS


def test_spellings_of_a_class_are_joined_but_letters_are_not(images):
    rows = zip(
        ["file", *FILES], ["label", "Top hat", "top  hat ", "Top hat", "TOP HAT", "a", "A"], strict=True
    )
    assert read_source(write_table(rows)).labels == ("A", "a", "Top hat")


def test_missing_values_are_reported_with_their_line(images):
    write_table("file,label\n0.jpg,a\n\n1.jpg,\n,b\n2.jpg,N/A\n3.jpg,b,c\n")
    assert [problem.where for problem in read_source("t.csv").problems] == [
        f"t.csv line {index}" for index in (4, 5, 6, 7)
    ]
    assert [sample.label for sample in read_source("t.csv", unlabelled=True).samples] == ["a", None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("file,label\n", "no rows"),
        ("file,label\nx.jpg,a\n", "--images"),
        ("name,label\nAnn,a\nBo,b\n", "no column that names images"),
        ("file,label,split\n0.jpg,a,trian\n", 'line 2: "trian" is not a split'),
        ('file,label\n0.jpg,"a\n1.jpg,b\n2.jpg,b\n', "line 2: a quote is never closed"),
    ],
)
def test_bad_tables_name_the_cause(images, text, message):
    with pytest.raises(InputError, match=message):
        read_source(write_table(text))


def test_other_encodings_and_false_workbooks_are_refused():
    for name, message in (("t.csv", "not UTF-8"), ("t.xlsx", "not a workbook")):
        Path(name).write_bytes("file,label\n0.jpg,blå\n".encode("cp1252"))
        with pytest.raises(InputError, match=message):
            read_source(name)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text('<b>&"=x+@,;\\é -', min_size=1).map(normalize_class_name).filter(bool))
def test_the_table_that_label_writes_reads_back(images, label):
    rows = [("file", "label", "confidence", "label_source")]
    rows += [
        (f"images/{index}.jpg", label, 0.5, "model-labelled" if index else "human") for index in range(3)
    ]
    samples = read_source(write_table("".join(map(format_csv_row, rows)))).samples
    assert [(entry.label, entry.model_labelled) for entry in samples] == [
        (label, False),
        (label, True),
        (label, True),
    ]


@pytest.mark.parametrize("rows", [KAGGLE, KAGGLE[1:], [KAGGLE[0], *np.array(KAGGLE[1:], float)]])
def test_pixel_csv_with_a_second_file(rows):
    dataset = read_source(write_table(rows), test=write_table(KAGGLE[:3], "test.csv"))
    assert dataset.labels == ("0", "1") and dataset.native_shape == (5, 5, 1)
    assert (dataset.sources.reshape(8, 25) == [*PIXELS, *PIXELS[:2]]).all()
    assert dataset.samples[-1][:3] == ("test.csv line 3", "1", "test")


def test_a_second_file_with_no_labels_is_explained():
    with pytest.raises(InputError, match=r"test\.csv has pixels but no label column"):
        read_source(write_table(KAGGLE), test=write_table([row[1:] for row in KAGGLE], "test.csv"))


@pytest.mark.parametrize("cells", [[""], ["256"], ["-1"], ["0.5"], ["x"], [], [1, 2]])
def test_a_bad_pixel_costs_only_its_row(cells):
    dataset = read_source(write_table([*KAGGLE[:3], [*KAGGLE[3][:5], *cells, *KAGGLE[3][6:]], *KAGGLE[4:]]))
    assert [problem.where for problem in dataset.problems] == ["t.csv line 4"]
    assert (dataset.sources.reshape(5, 25) == np.delete(PIXELS, 2, axis=0)).all()


def test_pixels_that_make_no_square():
    with pytest.raises(InputError, match="24 pixel columns"):
        read_source(write_table([row[:-1] for row in KAGGLE]))
    titles = ["label", *(f"{row}x{column}" for row in range(1, 5) for column in range(1, 7))]
    assert read_source(write_table([titles, *(row[:-1] for row in KAGGLE[1:])])).native_shape == (4, 6, 1)


def test_the_clothing_table_reads_as_its_directories(shared):
    table, directories = read_source(shared / "clothing-metadata.csv"), read_source(shared / "clothing")
    rows = [
        {(dataset.get_path(row), *sample[1:5]) for row, sample in enumerate(dataset.samples)}
        for dataset in (table, directories)
    ]
    assert rows[0] == rows[1] and len(table) == 3781


@pytest.mark.parametrize("zero", ["0", "0.0", "0,00", "0%", "FALSE"])
def test_a_confidence_of_zero_marks_an_absent_label(zero):
    write_photos(".", ["1.jpg", "2.jpg", "3.jpg"])
    rows = ["1.jpg;hat;1", f"1.jpg;shoe;{zero}", f"2.jpg;hat;{zero}", "3.jpg;shoe;0.05"]
    Path("t.csv").write_text("\n".join(["ImageID;LabelName;Confidence", *rows]))
    dataset = read_source("t.csv", unlabelled=True)
    assert [
        (path.name, sample.label) for path, sample in zip(dataset.sources, dataset.samples, strict=True)
    ] == [
        ("1.jpg", "hat"),
        ("3.jpg", "shoe"),
    ]
    assert [(problem.kind, problem.where) for problem in dataset.problems] == [
        ("negative-label", "t.csv line 3"),
        ("negative-label", "t.csv line 4"),
    ]


@pytest.mark.parametrize(("column", "value"), [("label_source", "model-labelled"), ("sure", "False")])
def test_our_own_confidence_column_excludes_no_row(column, value):
    write_photos(".", ["1.jpg"])
    Path("t.csv").write_text(f"file,label,confidence,{column}\n1.jpg,hat,0.0,{value}\n")
    assert [sample.label for sample in read_source("t.csv").samples] == ["hat"]


@pytest.mark.parametrize("label", ["hat\x00", "\x1b[32mhat\x1b[0m"])
def test_a_label_with_a_control_character_is_no_new_class(label):
    write_photos(".", ["1.jpg", "2.jpg"])
    Path("t.csv").write_text(f"file,label\n1.jpg,hat\n2.jpg,{label}\n")
    dataset = read_source("t.csv")
    assert dataset.labels == ("hat",)
    assert [(problem.kind, problem.where) for problem in dataset.problems] == [("bad-row", "t.csv line 3")]
