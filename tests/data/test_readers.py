"""Every serialization of a table gives the same dataset, or an error that names the cause."""

import gzip
import random
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tuner.data import Dataset, load_dataset
from tuner.errors import InvalidInputError, NotFoundError, StorageError
from tuner.spec.table import ColumnSpec


def format_csv(table, **options):
    return table.to_csv(**{"index": False, **options})


def format_csv_with_totals(table):
    return format_csv(table) + f"Total,{table.price.sum()},,,,,\n"


SERIALIZERS = {
    "plain": format_csv,
    "semicolons": lambda t: format_csv(t, sep=";"),
    "tabs": lambda t: format_csv(t, sep="\t"),
    "pipes": lambda t: format_csv(t, sep="|"),
    "decimal commas": lambda t: format_csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: format_csv(t, decimal=","),
    "thousands": lambda t: format_csv(t.assign(price=t.price.map("{:,.2f}".format))),
    "currency": lambda t: format_csv(t.assign(price=t.price.map("${:.2f}".format))),
    "all quoted": lambda t: format_csv(t, quoting=1),
    "spaces after commas": lambda t: format_csv(t, quoting=1).replace(",", ", "),
    "byte-order mark": lambda t: format_csv(t).encode("utf-8-sig"),
    "windows-1252": lambda t: format_csv(t).encode("cp1252"),
    "utf-16": lambda t: format_csv(t, sep="\t").encode("utf-16"),
    "utf-32": lambda t: format_csv(t).encode("utf-32"),
    "decomposed accents": lambda t: format_csv(t).replace("ü", "u\u0308"),
    "gzip": lambda t: gzip.compress(format_csv(t).encode("cp1252")),
    "crlf": lambda t: format_csv(t, lineterminator="\r\n"),
    "cr": lambda t: format_csv(t, lineterminator="\r"),
    "blank lines": lambda t: "\n\n" + format_csv(t).replace("\n", "\n\n"),
    "empty rows": lambda t: format_csv(t).replace("\n", "\n,,,,,,\n", 3) + ",,,,,,\n",
    "empty columns": lambda t: format_csv(t).replace("\n", ",,\n"),
    "delimiter after data rows only": lambda t: (
        format_csv(t).replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
    "title": lambda t: "Sales, 2024\n\n" + format_csv(t),
    "quoted title over lines": lambda t: '"Sales\nof 2024";;;;;;\n' + format_csv(t, sep=";"),
    "separator hint": lambda t: "sep=;\n" + format_csv(t, sep=";"),
    "total row": format_csv_with_totals,
    "padded names": lambda t: format_csv(t.rename(columns=" {} ".format)),
    "row numbers": lambda t: format_csv(t, index=True),
    "question marks": lambda t: format_csv(t, na_rep="?"),
    "N/A": lambda t: format_csv(t, na_rep="N/A"),
    "dashes": lambda t: format_csv(t, na_rep="-"),
    "spreadsheet booleans": lambda t: (
        format_csv(t).replace("True", "TRUE").replace("False", "FALSE")
    ),
    "day first": lambda t: format_csv(t, date_format="%d/%m/%Y"),
    "month first": lambda t: format_csv(t, date_format="%m/%d/%y"),
    "dotted dates": lambda t: format_csv(t, date_format="%d.%m.%Y"),
    "month names": lambda t: format_csv(t, date_format="%b %d, %Y"),
    "midnight in UTC": lambda t: format_csv(t, date_format="%Y-%m-%dT00:00:00Z"),
}


def assert_same_values(actual, expected):
    pd.testing.assert_frame_equal(actual.features, expected.features, check_exact=True)
    np.testing.assert_array_equal(actual.target, expected.target, strict=True)
    assert actual.task == expected.task


@pytest.mark.parametrize("serialize", SERIALIZERS.values(), ids=SERIALIZERS)
def test_serialized_table_equals_its_frame(table, load_table, serialize):
    assert_same_values(load_table(serialize(table)), load_table(table))


@pytest.mark.parametrize("variant", ["plain", "empty rows", "total row", "day first"])
def test_table_is_read_the_same_without_pyarrow(table, load_table, variant):
    expected = load_table(table)
    with pd.option_context("mode.string_storage", "python"):
        dataset = load_table(SERIALIZERS[variant](table))
    assert dataset.features.astype(str).equals(expected.features.astype(str))


def test_frame_column_types_are_inferred(table, load_table):
    dataset = load_table(table)
    kinds = {field.name: field.kind for field in dataset.schema.features}
    assert list(kinds.values()) == ["text", "number", "number", "number", "date", "boolean"]
    assert dataset.features.city.tolist() == table.city.tolist()
    assert dataset.features.when[0] == (table.when[0] - pd.Timestamp(0)).days
    assert dataset.notes == ()


def test_parquet_file_equals_its_frame(table, load_table, tmp_path):
    stored = table.astype({"city": "category", "count": "Int8"}).assign(when=table.when.dt.date)
    stored.set_axis(np.arange(len(table))[::-1] ** 2).to_parquet(tmp_path / "t.parquet")
    assert_same_values(load_table(tmp_path / "t.parquet"), load_table(table))


def test_workbook_is_read_from_the_sheet_that_has_the_target(table, load_table, tmp_path):
    table["ratio"] = table.ratio.round(6)
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["sales"]}).to_excel(writer, sheet_name="Cover", index=False)
        table.to_excel(writer, sheet_name="Rows", index=False, startrow=3, startcol=2, na_rep="?")
    assert_same_values(load_table(path), load_table(table))
    assert "'Rows'" in load_table(path).notes[0]
    with pytest.raises(InvalidInputError, match="Did you mean 'Rows'"):
        load_table(path, sheet="Row")


def test_text_numbers_in_a_sheet_share_a_decimal_mark(load_table, tmp_path):
    sheet = pd.DataFrame({"x": ["3.971", "5"] * 9, "z": ["2,5", "3"] * 9, "y": ["a", "b"] * 9})
    sheet.to_excel(tmp_path / "t.xlsx", index=False)
    assert load_table(tmp_path / "t.xlsx").features.x[0] == 3971


def test_missing_dependency_error_names_the_extra(table, load_table, tmp_path, monkeypatch):
    table.to_parquet(tmp_path / "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InvalidInputError, match=r"\[parquet\] extra"):
        load_table(tmp_path / "t.parquet")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_late_non_ascii_character_determines_encoding(load_table, encoding):
    rows = "x,y\n" + f"{'plain' * 100},a\nother,b\n" * 10_000 + "Málaga,a\n"
    assert "Málaga" in load_table(rows.encode(encoding)).features.x.cat.categories


def test_accent_beyond_the_detection_window_names_the_encoding_option(load_table, monkeypatch):
    monkeypatch.setattr("tuner.data.readers.text_file._DETECTION_BYTES", 100)
    text = "x,y\n" + "plain,a\nother,b\n" * 20 + "Málaga,a\n"
    with pytest.raises(InvalidInputError, match="Set encoding to a codec such as cp1252"):
        load_table(text.encode("cp1252"))
    for dataset in (load_table(text), load_table(text.encode("cp1252"), encoding="cp1252")):
        assert "Málaga" in dataset.features.x.cat.categories


def test_legacy_encoding_adds_a_note_and_can_be_overridden(load_table):
    content = ("x,y\n" + "Москва,a\nКиїв,b\n" * 10).encode("cp1251")  # noqa: RUF001
    assert any("--encoding" in note for note in load_table(content).notes)
    assert load_table(content, encoding="cp1251").features.x[0] == "Москва"


def test_text_after_the_sample_preserves_leading_zeros(load_table):
    rows = "x,y\n" + "007,a\n08,b\n" * 5_000 + "A1,a\n" * 5_000
    assert load_table(rows).schema.features[0].levels == ("007", "08", "A1")


def test_short_rows_add_a_note(load_table):
    notes = load_table("y,x,z\n" + "a,1,2\nb,2,5\n" * 9 + "a,1\n").notes
    assert any("fewer cells" in note and "row 20" in note for note in notes)


def test_stray_quotes_that_enclose_rows_require_quotes_option(load_table):
    text = "x,remark,y\n" + "1,fine,a\n2,good,b\n" * 10 + '3,",a\n4,poor,b\n5,",a\n'
    with pytest.raises(
        InvalidInputError, match=r"'remark', row 22: .* 2 more rows.*quotes='literal'"
    ):
        load_table(text)
    assert load_table(text, quotes="literal").features.x.tolist()[-3:] == [3, 4, 5]
    assert len(load_table(text, quotes="standard").target) == 21


@pytest.mark.parametrize("remark", ["late,\nand wet", "Dear Ann, hello\nbye", "a\n\nb"])
def test_multiline_cell_is_not_a_stray_quote(load_table, remark):
    assert len(load_table("remark,y\n" + "fine,a\ngood,b\n" * 10 + f'"{remark}",a\n').target) == 21


ROWS = "1,a\n2,b\n" * 10


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (" \n\n", {}, "is empty"),
        ("x,y\n", {}, "column names but no rows"),
        (bytes(range(256)) * 9, {}, "binary file"),
        (b"PAR1 and no more", {}, "as a Parquet file"),
        (b"PK\x03\x04 and no more", {}, "as an Excel workbook"),
        (gzip.compress(b"x,y\n" + ROWS.encode())[:-12], {}, "cannot read"),
        ("x,y,x \n1,2,3\n", {}, "more than one column named 'x'"),
        (ROWS.replace("a", "1").replace("b", "0"), {}, "Add a header row"),
        ("x,y\n" + ROWS + "1,5,a\n", {}, "row 22: 3 cells under 2 column names"),
        ("x,y\n" + ROWS * 500 + "1,5,a\n", {}, "row 10,002: 3 cells under 2 column names"),
        ("x,y\n" + ROWS + '"1,a\n' + ROWS, {}, "quote opens in row 22"),
        ("x,y\né,a\n", {"encoding": "ascii"}, "is not ascii text"),
        ("x,y\n" + ROWS, {"encoding": "utf-9"}, "no encoding named 'utf-9'"),
        ("x,y\n" + ROWS, {"delimiter": "::"}, "one ASCII character"),
        ("x,y\n" + ROWS, {"header_row": 99}, "row 99 of table.csv is empty"),
        ("x,income\n" + ROWS, {"target": "incme"}, "Did you mean 'income'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_invalid_file_raises_specific_error(load_table, content, options, message):
    with pytest.raises(InvalidInputError, match=message):
        load_table(content, **options)


def test_unknown_path_suggests_a_similar_path(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "adult.csv").write_text("x,y\n")
    with pytest.raises(NotFoundError, match=r"Did you mean '.*tables/adult\.csv'"):
        load_dataset(tmp_path / "table" / "Adlt.csv", ColumnSpec(target="y"))
    with pytest.raises(InvalidInputError, match="is a directory"):
        load_dataset(tmp_path, ColumnSpec(target="y"))


def test_table_beyond_the_limits_is_rejected(load_table, monkeypatch):
    with pytest.raises(InvalidInputError, match="limit is 20,000"):
        load_table(",".join(f"c{index}" for index in range(20_001)) + "\n")
    monkeypatch.setattr("tuner.data.table_reader.MAX_ROWS", 15)
    with pytest.raises(InvalidInputError, match="over 15 rows"):
        load_table("x,y\n" + ROWS)


@pytest.mark.parametrize("line_end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_row_limit_is_checked_before_parsing(load_table, monkeypatch, line_end, compress):
    content = compress(("x,y\n" + ROWS).replace("\n", line_end).encode())
    monkeypatch.setattr("tuner.data.table_reader.MAX_ROWS", 20)
    assert len(load_table(content).target) == 20
    monkeypatch.setattr("tuner.data.table_reader.MAX_ROWS", 19)
    monkeypatch.delattr(pd, "read_csv")
    with pytest.raises(InvalidInputError, match="over 19 rows"):
        load_table(content)


@pytest.mark.parametrize("prefix", ["", "x,y\n" + ROWS * 1_000], ids=["first", "below the sample"])
def test_line_over_the_limit_is_rejected_before_its_end_is_read(load_table, prefix):
    # Reading to the end would report the truncated archive instead.
    content = gzip.compress(prefix.encode()) + gzip.compress(b"a" * 2**20) * 40
    with pytest.raises(InvalidInputError, match="line longer than the limit of 16 MiB"):
        load_table(content[:-12])


@pytest.mark.parametrize("options", [{}, {"lines": True}, {"indent": 2}])
def test_json_file_is_rejected_as_json(table, load_table, options):
    with pytest.raises(InvalidInputError, match="is JSON"):
        load_table(table.drop(columns="when").to_json(orient="records", **options))


def test_corrupted_file_raises_only_invalid_input_error(table, load_table):
    rng, clean = random.Random(0), format_csv(table.head(15)).encode()
    splices = [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"e999", b"-", b"%", b"/", b" ", b""]
    rejected_count = 0
    for _ in range(120):
        content = bytearray(clean)
        for _ in range(rng.randint(1, 4)):
            index = rng.randrange(len(content))
            content[index : index + rng.choice([0, 1, 9])] = rng.choice(splices)
        try:
            load_table(bytes(content))
        except InvalidInputError:
            rejected_count += 1
    assert 0 < rejected_count < 120


@pytest.mark.parametrize("target", ["y", "member", "count", "price"])
def test_dataset_serialization_round_trips(table, load_table, target):
    table["w"] = table["count"] + 1
    dataset = load_table(table, target=target, weight="w", group="city", time="when")
    stored = Dataset.from_bytes(dataset.to_bytes())
    assert_same_values(stored, dataset)
    for name in ("weights", "groups", "times"):
        np.testing.assert_array_equal(getattr(stored, name), getattr(dataset, name), strict=True)
    assert repr((stored.schema, stored.columns)) == repr((dataset.schema, dataset.columns))


def test_corrupted_or_newer_serialized_dataset_is_rejected(table, load_table, monkeypatch):
    stored = load_table(table).to_bytes()
    with pytest.raises(StorageError, match="damaged"):
        Dataset.from_bytes(stored[:-20])
    monkeypatch.setattr("tuner.data.dataset._FORMAT_VERSION", 0)
    with pytest.raises(StorageError, match="newer"):
        Dataset.from_bytes(stored)


def test_dataset_stored_in_version_1_opens():
    dataset = Dataset.from_bytes(Path(__file__).with_name("dataset_version_1.bin").read_bytes())
    np.testing.assert_array_equal(dataset.features["size"], [1.5, np.nan] * 5)
    assert dataset.features.town[:3].cat.codes.tolist() == [0, 1, -1]
    assert dataset.target.tolist() == ["no", "yes"] * 5
    assert dataset.weights.tolist() == list(range(1, 11))


@pytest.mark.parametrize("variant", ["csv", "parquet", "decimals"])
@pytest.mark.parametrize("last", [10**17, None])
def test_large_integers_remain_distinct(load_table, variant, last):
    codes = [10**17 + 1, 10**17 + 2] * 10
    frame = pd.DataFrame({"x": pd.array([*codes, last]), "y": [*codes, codes[0]]})
    if variant == "decimals":
        frame["x"] = [code and Decimal(code) for code in [*codes, last]]
    dataset = load_table(format_csv(frame) if variant == "csv" else frame.to_parquet())
    assert dataset.features.x[:20].tolist() == dataset.target[:20].tolist() == [*map(str, codes)]
    assert any("--numeric overrides" in note for note in dataset.notes)


def test_large_integers_after_the_sample_remain_distinct(load_table):
    rows = "x,y\n" + "1,a\n,b\n" * 2_000 + f"{10**17 + 1},a\n{10**17 + 2},b\n"
    assert load_table(rows).features.x.nunique() == 3


def test_nanoseconds_are_numbers_and_can_order_the_rows(load_table):
    frame = pd.DataFrame({"x": 17 * 10**17 + np.arange(20) * 10**9, "y": [0, 1] * 10})
    frame["close"] = 17 * 10**17 + np.arange(20)
    dataset = load_table(format_csv(frame), time="close")
    assert dataset.features.x.tolist() == frame.x.astype(float).tolist()


def test_float32_labels_use_shortest_representation(load_table):
    frame = pd.DataFrame({"x": [1, 2] * 10, "y": np.float32([0.1, 0.7] * 10)})
    assert load_table(frame.to_parquet()).schema.labels == ("0.1", "0.7")


def test_survey_subheaders_are_skipped(load_table, tmp_path):
    rows = [["StartDate", "y"], ["Start Date", "Would you\nbuy it?"], ['{"ImportId":"s"}', "{}"]]
    responses = [[index % 3, "ab"[index % 2]] for index in range(12)]
    text = pd.DataFrame(rows + responses).to_csv(index=False, header=False)
    pd.DataFrame(rows[:2] + responses).to_excel(tmp_path / "t.xlsx", index=False, header=False)
    for dataset in (load_table(text), load_table(tmp_path / "t.xlsx")):
        assert dataset.features.assign(y=dataset.target).to_numpy().tolist() == responses
        assert any("survey headings" in note for note in dataset.notes)


def test_repeated_header_of_concatenated_files_is_skipped(table, load_table):
    dataset = load_table(table[:30].to_csv() + table[30:].to_csv())
    assert dataset.features.equals(load_table(table.to_csv()).features)
    assert "1 repeated header row skipped." in dataset.notes


def test_long_row_containing_target_name_is_not_the_header(load_table):
    with pytest.raises(InvalidInputError, match="row 2: 4 cells under 3 column names"):
        load_table("a,b,y\n" + "1,2,3,n\n1,2,3,y\n" * 10)


def test_zip_archive_is_rejected(table, load_table, tmp_path):
    table.to_csv(tmp_path / "t.zip")
    with pytest.raises(InvalidInputError, match="Extract the table"):
        load_table(tmp_path / "t.zip")
