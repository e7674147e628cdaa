"""Tuning and prediction find the same data rows in every layout."""

import csv
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tuner import CARTClassifier, save_model
from tuner.data import load_dataset
from tuner.data.schema_reader import prepare_rows
from tuner.errors import InvalidInputError
from tuner.service.predict import predict_file
from tuner.spec.model import PredictSpec
from tuner.spec.table import ColumnSpec, ReadSpec

HEADER = ["city", "price", "visits", "plan", "y"]
ROWS = [
    [("Oslo", "Rome", "Lima")[i // 4 % 3], 1.25 + i * 7 % 24, i % 5, "AB"[i % 2], "ny"[i % 7 < 3]]
    for i in range(24)
]
UNITS = ["", "EUR", "per year", "", ""]
TOTAL = ["Total", 306, 46, "", ""]
DICTIONARY = [["Variable", "Meaning"], *([name, f"The {name}"] for name in HEADER)]

LAYOUTS = {
    "plain": [HEADER, *ROWS],
    "title": [["Sales 2024"], [], HEADER, *ROWS],
    "group names": [["Customer", "", "Usage", "", ""], HEADER, *ROWS],
    "units": [HEADER, UNITS, *ROWS],
    "one unit": [HEADER, ["", "$", "-", "", ""], *ROWS],
    "survey headings": [HEADER, ["", "", "", "Response", "Response"], *ROWS],
    "descriptions": [HEADER, [f"The {name}" for name in HEADER], UNITS, *ROWS],
    "repeated header": [HEADER, *ROWS[:10], HEADER, *ROWS[10:]],
    "repeated header last": [HEADER, *ROWS, HEADER],
    "concatenated reports": [
        *(["Sales"], HEADER, UNITS, *ROWS[:12], TOTAL),
        *(["Sales"], HEADER, UNITS, *ROWS[12:], TOTAL),
    ],
    "total": [HEADER, *ROWS, TOTAL],
    "total with a target": [HEADER, *ROWS, ["Total", 306, 46, 24, 24]],
    "statistics": [HEADER, *ROWS, [], TOTAL, ["Average", 12.75, 1.9, "", ""]],
    "subtotals": [HEADER, *ROWS[:13], ["Oslo Total", 9, 6, "", ""], *ROWS[13:], TOTAL],
    "comments": [HEADER, *ROWS, [], ["Source: the shop"], ["Prices are before tax"]],
    "export details": [HEADER, *ROWS, ["Exported", "2024-01-31"], ["(24 rows)"]],
    "trailing empty rows": [HEADER, *ROWS, TOTAL, *[[]] * 12],
    "code fence": [["```csv"], HEADER, *ROWS, ["```"]],
}


def format_csv(rows):
    width = max(map(len, rows))
    csv.writer(text := io.StringIO()).writerows([*row, *[""] * (width - len(row))] for row in rows)
    return text.getvalue().encode()


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append([None if cell == "" else cell for cell in row])
    return workbook


def save_workbook(workbook):
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def format_xlsx(rows):
    return save_workbook(build_workbook(Data=rows))


@pytest.fixture
def assert_reads(tmp_path, monkeypatch):
    """Return a check that a file has the data `rows` for tuning, and one prediction for each."""
    monkeypatch.setattr("tuner.service.predict._MAX_BATCH_ROWS", 13)

    def assert_reads(content, rows=ROWS, header=HEADER, **options):
        path, model_path, reading = tmp_path / "table", tmp_path / "model.json", ReadSpec(**options)
        path.write_bytes(content)
        dataset = load_dataset(path, ColumnSpec(target="y"), reading)
        expected = load_dataset(pd.DataFrame(rows, columns=header), ColumnSpec(target="y"))
        pd.testing.assert_frame_equal(dataset.features, expected.features)
        np.testing.assert_array_equal(dataset.target, expected.target)
        tree = CARTClassifier().fit(dataset.features, dataset.target)
        save_model(tree, model_path, schema=dataset.schema, overwrite=True)
        output = io.BytesIO()
        predict_file(model_path, path, PredictSpec(), reading, output.write)
        predictions = tree.predict(expected.features).astype(str).tolist()
        assert output.getvalue().decode().split()[1:] == predictions
        return dataset

    return assert_reads


@pytest.mark.parametrize("format_file", [format_csv, format_xlsx])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_both_commands_read_exactly_the_data_rows(assert_reads, layout, format_file):
    dataset = assert_reads(format_file(LAYOUTS[layout]))
    assert any("skipped" in note.lower() for note in dataset.notes) == (layout != "plain")


@pytest.mark.parametrize("footer", ["Source: the shop", "Figures may not add up", "Total"])
def test_footer_below_the_target_is_not_a_class(assert_reads, footer):
    rows = [row[::-1] for row in ROWS]
    text = format_csv([HEADER[::-1], *rows]) + footer.encode()
    dataset = assert_reads(text, rows, HEADER[::-1])
    assert not any("fewer cells" in note for note in dataset.notes)


def test_concatenated_files_with_byte_order_marks_are_read(assert_reads):
    parts = (format_csv([HEADER, *rows]) for rows in (ROWS[:9], ROWS[9:]))
    assert_reads(b"".join(b"\xef\xbb\xbf" + part for part in parts))


def test_rows_that_resemble_a_comment_or_a_subheader_are_predicted(assert_reads, tmp_path):
    assert_reads(format_csv(LAYOUTS["plain"]))
    rows = [["Other", "", "", "Other"], *(row[:4] for row in ROWS), ["Mary Ann Smith"]]
    (tmp_path / "new.csv").write_bytes(format_csv([HEADER[:4], *rows, ["Printed mug", 12]]))
    output = io.BytesIO()
    paths = tmp_path / "model.json", tmp_path / "new.csv"
    predict_file(*paths, PredictSpec(), ReadSpec(), output.write)
    assert len(output.getvalue().splitlines()) == 1 + len(rows) + 1


def test_a_row_that_equals_a_numeric_header_is_data(tmp_path):
    rows = [[index % 2, index % 3, index % 4] for index in range(24)]
    assert [0, 1, 2] in rows
    (tmp_path / "table.csv").write_bytes(format_csv([[0, 1, 2], *rows]))
    dataset = load_dataset(tmp_path / "table.csv", ColumnSpec(target="0", task="classification"))
    assert len(dataset.target) == len(rows)


def test_an_invalid_boolean_is_reported_with_its_remedy():
    frame = pd.DataFrame({"flag": ["true", "false"] * 10, "y": ["a", "b"] * 10})
    schema = load_dataset(frame, ColumnSpec(target="y")).schema
    with pytest.raises(InvalidInputError, match=r"neither true nor false\. Fix the cell"):
        prepare_rows(schema, pd.DataFrame({"flag": ["true", "maybe"]}))


def test_second_header_row_above_text_columns_is_not_a_class(assert_reads):
    header, rows = ["id", "plan", "y"], [[i, *row[3:]] for i, row in enumerate(ROWS)]
    assert_reads(format_csv([header, ["", "Response", "Response"], *rows]), rows, header)


@pytest.mark.parametrize(
    "row",
    [
        ["Kyiv", "", "", "C", "y"],
        ["Kyiv", "?", "?", "A", "n"],
        ["Oslo", "", "", "", "y"],
        ["Total Recall", 2.5, 1, "", "y"],
        ["Max", 2.5, 1, "A", "y"],
        ["Printed mug", "", "", "", "y"],
        ["Other", "", "", "Other", "n"],
    ],
    ids=str,
)
def test_unusual_first_or_last_row_is_data(assert_reads, row):
    for rows in ([row, *ROWS], [*ROWS, row]):
        assert_reads(format_csv([HEADER, *rows]), rows)


def test_name_that_ends_in_total_is_data(assert_reads):
    header = ["product", "price", "y"]
    rows = [[row[0], row[1], index % 2] for index, row in enumerate(ROWS)]
    rows[5][:2] = ["Colgate Total", ""]
    assert_reads(format_csv([header, *rows]), rows, header)


def test_first_row_that_differs_from_all_others_is_data(assert_reads):
    header, rows = ["a", "b", "y"], [["yes"] * 3, *[["no"] * 3] * 20]
    assert_reads(format_csv([header, *rows]), rows, header)


def test_category_named_total_is_data(assert_reads):
    rows = [["Total", *ROWS[0][1:]], *ROWS, ["Total", *ROWS[1][1:]]]
    assert_reads(format_csv([HEADER, *rows]), rows)


def test_data_row_overrides_the_subheader_rule(assert_reads, load_table):
    assert_reads(format_csv([HEADER, ["", 2023, 2024, "", "y"], *ROWS]), data_row=3)
    assert (
        "Response" in load_table(format_csv(LAYOUTS["survey headings"]), data_row=2).schema.labels
    )
    with pytest.raises(InvalidInputError, match="data_row=2 must exceed header row 3"):
        load_table(format_csv(LAYOUTS["title"]), data_row=2)


@pytest.mark.parametrize(
    ("delimiter", "quote", "label"),
    [(" ", '"', "{}"), ("\t", '"', "{}.1"), (",", "", "{}"), (";", "", "car {}")],
)
def test_row_labels_without_a_name_are_excluded(assert_reads, delimiter, quote, label):
    rows = [HEADER, *([label.format(index**2), *row] for index, row in enumerate(ROWS))]
    lines = (
        delimiter.join(f"{quote}{c}{quote}" if isinstance(c, str) else str(c) for c in row)
        for row in rows
    )
    assert assert_reads("\n".join(lines).encode()).columns[0].reason == "row labels"


def test_unquoted_decimal_comma_in_every_row_is_not_a_row_label(load_table):
    rows = "".join(f"{index * 37 % 101},5,{'ab'[index % 2]}\n" for index in range(20))
    with pytest.raises(InvalidInputError, match="3 cells under 2 column names"):
        load_table("price,y\n" + rows)


@pytest.mark.parametrize(
    "first_sheet",
    [DICTIONARY, DICTIONARY[:0:-1], [HEADER, ["text"] * 5], [["y", "count"], ["n", 9]], []],
    ids=["dictionary", "without a header", "transposed", "summary", "empty"],
)
def test_sheet_with_the_target_above_data_is_read(assert_reads, first_sheet):
    dataset = assert_reads(save_workbook(build_workbook(About=first_sheet, Data=[HEADER, *ROWS])))
    assert any("'Data'" in note for note in dataset.notes)


def test_hidden_sheet_is_read_only_on_request(assert_reads, load_table):
    workbook = build_workbook(Old=[HEADER, *ROWS[:15]], Data=[HEADER, *ROWS])
    workbook["Old"].sheet_state = "hidden"
    assert_reads(save_workbook(workbook))
    assert_reads(save_workbook(workbook), ROWS[:15], sheet="old")
    workbook["Data"].delete_rows(1, 100)
    with pytest.raises(InvalidInputError, match=r"hidden sheet 'Old'.*Pass sheet"):
        load_table(save_workbook(workbook))


def test_merged_cells_have_their_value_in_every_row(assert_reads):
    groups = ["city", "Usage", "", "plan", "y"]
    workbook = build_workbook(Data=[["Sales"], groups, HEADER, *ROWS, ["Source: the shop"]])
    for cells in ("A1:E1", "A2:A3", "B2:C2", "D2:D3", "E2:E3", "A28:E28"):
        workbook["Data"].merge_cells(cells)
    for top in range(4, 28, 4):
        workbook["Data"].merge_cells(f"A{top}:A{top + 3}")
    assert_reads(save_workbook(workbook))


def test_merged_cells_in_ods_file_are_filled(assert_reads):
    def format_row(index, row):
        cells = [f'office:value-type="string"><text:p>{cell}</text:p>' for cell in row]
        if index % 4 == 1:
            cells[0] = f'table:number-rows-spanned="4" {cells[0]}'
        cells = [f"<table:table-cell {cell}</table:table-cell>" for cell in cells]
        if index and index % 4 != 1:
            cells[0] = "<table:covered-table-cell/>"
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    rows = "".join(format_row(index, row) for index, row in enumerate([HEADER, *ROWS]))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            '<table:table table:name="Data"><table:table-row table:number-rows-repeated="2">'
            f"<table:table-cell/></table:table-row>{rows}</table:table>"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert_reads(content.getvalue())


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([1.125, 2.375, "2,5"], [1.125, 2.375, 2.5]),
        ([1.5, 1e-7, "1.234,5"], [1.5, 1e-7, 1234.5]),
        ([0.125, 0.5, "15%"], [0.125, 0.5, 0.15]),
    ],
)
def test_stored_numbers_keep_their_value_in_mixed_columns(assert_reads, cells, values):
    header, labels = ["x", "y"], ["a", "b", "c"]
    rows = [list(row) for row in zip(cells, labels, strict=True)] * 4
    assert_reads(format_xlsx([header, *rows]), list(zip(values, labels, strict=True)) * 4, header)
