"""Parsing cells as numbers, dates and categories."""

import numpy as np
import pandas as pd
import pytest

from tuner.data.parsing.numbers import parse_number
from tuner.errors import InvalidInputError, format_with_flags


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("1,234.5", "point", 1234.5),
        ("12,34,567", "point", 1234567),
        ("1.234,5", "comma", 1234.5),
        ("1\N{NO-BREAK SPACE}234,5 €", "comma", 1234.5),
        ("1'234.5", "point", 1234.5),
        ("($1,200.00)", "point", -1200),
        ("-$3", "point", -3),
        ("3-", "point", -3),
        ("\N{MINUS SIGN}3.5", "point", -3.5),
        ("\N{FULLWIDTH DIGIT ONE}2", "point", 12),
        ("1,5E-3", "comma", 0.0015),
        ("7.3%", "point", 0.073),
        ("12 kg", "point", 12),
    ],
)
def test_formatted_numbers_are_parsed(text, decimal, value):
    assert parse_number(text, decimal).value == value


@pytest.mark.parametrize("text", ["4O", "1,23", "0,123", "1.2.3", "--3", "1_000", "3+", "1-2", "$"])
def test_malformed_numbers_parse_as_nan(text):
    assert np.isnan(parse_number(text, "point").value)


@pytest.mark.parametrize("marker", ["?", "N/A", "NA", "null", "#DIV/0!", " "])
def test_missing_marker_in_numeric_column_is_nan(load_cells, marker):
    values = load_cells(["1.5", marker, "2"]).features.x
    np.testing.assert_array_equal(values[:3], [1.5, np.nan, 2])


@pytest.mark.parametrize("values", [500, 3])
def test_invalid_number_is_reported_with_its_row(load_table, values):
    rows = [f"{index % values},{'ab'[index % 2]}" for index in range(500)]
    rows[209] = "4O,a"
    with pytest.raises(
        InvalidInputError, match=r"'age', row 212: '4O' is not a number.*categorical=\('age',\)"
    ):
        load_table("\n".join(["age,y", "", *rows]))


def test_text_in_numeric_column_can_be_declared_missing(load_cells):
    cells = [*map(str, range(20)), *["unknown"] * 9, "-999"]
    with pytest.raises(InvalidInputError, match=r"'unknown' is not a number.*missing option"):
        load_cells(cells)
    assert load_cells(cells, missing=("unknown", "-999")).features.x.isna().sum() == 100


def test_few_numbers_with_text_are_categorical_with_a_note(load_cells):
    dataset = load_cells(["0", "1", "2", "3+"])
    assert dataset.schema.features[0].levels == ("0", "1", "2", "3+")
    assert any("because of '3+'" in note for note in dataset.notes)


@pytest.mark.parametrize(("word", "other_category"), [("None", "Attached"), ("NA", "DE")])
def test_na_like_category_is_distinct_from_missing(load_cells, word, other_category):
    values = load_cells([word, "", other_category]).features.x
    assert values[0] == word
    assert pd.isna(values[1])


def test_ambiguous_comma_requires_decimal_option(load_cells):
    cells = ["1,234", "12", "5,678"]
    with pytest.raises(InvalidInputError, match=r"row 2: '1,234' is ambiguous.*decimal='point'"):
        load_cells(cells)
    assert load_cells(cells, decimal="point").features.x[0] == 1234
    assert load_cells(cells, decimal="comma").features.x[0] == 1.234


@pytest.mark.parametrize(("other", "value"), [("2,5", 1234), ("2.5", 1.234)])
def test_decimal_mark_is_inferred_from_another_column(load_table, other, value):
    assert load_table("x;z;y\n" + f"1.234;{other};a\n5;3;b\n" * 9).features.x[0] == value


def test_ambiguous_point_in_semicolon_file_is_rejected_if_it_affects_order(load_cells):
    with pytest.raises(InvalidInputError, match=r"'1.234' is ambiguous.*decimal='comma'"):
        load_cells(["1.234", "950"], sep=";")
    assert load_cells(["1.234", "950"], sep=";", decimal="comma").features.x[0] == 1234
    assert any("--decimal comma" in note for note in load_cells(["1.234", "5.678"], sep=";").notes)


def test_comma_separated_lists_do_not_imply_decimal_comma(load_table):
    assert load_table("x,z,y\n" + '1.234,"1,2",a\n5.678,"1,3",b\n' * 9).features.x[0] == 1.234


def test_mixed_units_are_rejected(load_cells):
    with pytest.raises(InvalidInputError, match="'3 lb' is not in 'kg'"):
        load_cells([*(f"{n} kg" for n in range(30)), "3 lb"])


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_infinite_value_is_reported(load_cells, cell):
    with pytest.raises(InvalidInputError, match=r"'x', row 3: .* is infinite"):
        load_cells(["1", cell])


def test_ambiguous_dates_require_date_order_option(load_cells):
    cells = ["01/01/1970", "01/02/1970"]
    with pytest.raises(InvalidInputError, match=r"row 3: '01/02/1970' is ambiguous.*date_order="):
        load_cells(cells)
    assert load_cells(cells, date_order="day-first").features.x[1] == 31
    assert load_cells(cells, date_order="month-first").features.x[1] == 1


def test_date_order_is_inferred_from_another_column(load_table):
    rows = "01/02/1970,25/01/1970,a\n01/03/1970,01/01/1970,b\n"
    assert load_table("x,z,y\n" + rows * 9).features.x[0] == 31


@pytest.mark.parametrize("invalid_date", ["01/13/2024", "30/02/2024", "2024-13-01", "soon"])
def test_invalid_date_is_reported(load_cells, invalid_date):
    with pytest.raises(
        InvalidInputError, match=f"row 16: '{invalid_date}' is not a day-first date"
    ):
        load_cells([*(f"{day}/01/2024" for day in range(13, 27)), invalid_date])


@pytest.mark.parametrize(
    "cell",
    ["1970-01-14 12:00", "1970-01-14T14:00:00+02:00", "1/14/1970 12:00 PM", "14-Jan-1970 12:00:00"],
)
def test_time_is_a_fraction_of_a_day(load_cells, cell):
    assert load_cells([cell, "1970-01-01"]).features.x[0] == 13.5


def get_years(dataset):
    return pd.to_datetime(dataset.features.x, unit="D").dt.year.tolist()


@pytest.mark.parametrize("date_format", ["%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d %B %y", "%d%b%y"])
@pytest.mark.parametrize(
    "years", [range(1940, 2000), range(1925, 2008), range(1995, 2056), range(1970, 2030)], ids=str
)
def test_century_of_two_digit_years_is_inferred(load_cells, date_format, years):
    cells = [pd.Timestamp(year, 1, 31).strftime(date_format) for year in years]
    assert get_years(load_cells(cells, repeats=1)) == list(years)


@pytest.mark.parametrize("years", [range(1940, 1966), range(2025, 2056), range(1928, 2026)])
def test_ambiguous_century_requires_century_start_option(load_cells, years):
    cells = [f"01/31/{year % 100:02}" for year in years]
    with pytest.raises(
        InvalidInputError, match=r"'01/31/40' has an ambiguous century.*century_start"
    ):
        load_cells(cells)
    assert get_years(load_cells(cells, repeats=1, century_start=years[0])) == list(years)


@pytest.mark.parametrize(
    "cell", ["19700114T120000", "19700114T1200", "19700114T140000+0200", "14JAN1970 12:00"]
)
def test_dates_without_separators_are_dates(load_cells, cell):
    assert load_cells([cell, "19700101T000000"]).features.x[:2].tolist() == [13.5, 0]


def test_all_invalid_cells_are_reported_in_one_error(table, load_table):
    table = table.astype(str).assign(w="1")
    table.loc[[3, 8, 9], "price"] = ["4O", "tbd", "4O"]
    table.loc[5, ["ratio", "when", "count", "w"]] = ["inf", "soon", "many", "heavy"]
    with pytest.raises(InvalidInputError) as raised:
        load_table(table.to_csv(index=False), target="count", weight="w")
    title, *lines = str(raised.value).splitlines()
    assert title == "5 columns have invalid cells."
    assert [line.partition(" is ")[0] for line in lines] == [
        "column 'count', row 7: 'many'",
        "column 'price', row 5: '4O'",
        "column 'ratio', row 7: 'inf'",
        "column 'when', row 7: 'soon'",
        "column 'w', row 7: 'heavy'",
    ]
    assert lines[1].endswith("2 more cells, such as 'tbd' in row 10.")


def test_cell_errors_spell_options_as_shell_quoted_flags(load_table):
    rows = [f"{index},{'ab'[index % 2]}" for index in range(30)]
    with pytest.raises(InvalidInputError) as raised:
        load_table("\n".join(["age in years,y", *rows, "4O,a"]))
    assert format_with_flags(raised.value) == (
        "column 'age in years', row 32: '4O' is not a number. Fix the cell, "
        "add it to the --missing option, or pass --categorical 'age in years'."
    )


def test_eight_digit_numbers_are_dates_only_with_date_option(load_cells):
    cells = ["19700114", "19700201"]
    assert load_cells(cells).features.x[0] == 19_700_114
    assert load_cells(cells, date=("x",)).features.x[:2].tolist() == [13, 31]


def test_zero_padded_numbers_add_a_note(load_cells):
    assert any("leading zeros" in note for note in load_cells(["01234", "90210"]).notes)


def test_invisible_characters_are_removed_from_categories(load_cells):
    cells = ["Oslo", "Oslo\0", "\N{ZERO WIDTH SPACE}Oslo", "Rome"]
    assert load_cells(cells).schema.features[0].levels == ("Oslo", "Rome")


def test_version_numbers_are_not_dates(load_cells):
    assert load_cells(["1.2.10", "1.3.11", "2.0.1"]).schema.features[0].kind == "text"


def test_case_variants_merge_into_most_frequent_unless_keep_case(load_cells):
    cells = ["Paris", " paris ", "Paris", "Rome"]
    dataset = load_cells(cells)
    assert dataset.schema.features[0].levels == ("Paris", "Rome")
    assert any("--keep-case" in note for note in dataset.notes)
    assert load_cells(cells, keep_case=True).schema.features[0].levels == ("Paris", "Rome", "paris")


def test_case_is_ignored_where_upper_case_decomposes_a_letter(load_cells):
    word = "πρωτεΐνη"
    assert load_cells([word, word, word.upper(), "fat"]).schema.features[0].levels == ("fat", word)


def test_single_letter_codes_keep_their_case(load_cells):
    assert load_cells("aAbBc").schema.features[0].levels == tuple("ABabc")
    assert len(load_cells("yYnN").schema.features[0].levels) == 2


def test_inferred_type_can_be_overridden(load_cells):
    assert load_cells(["007", "12"], categorical=("X",)).schema.features[0].levels == ("007", "12")
    with pytest.raises(InvalidInputError, match="'3\\+' is not a number"):
        load_cells(["1", "3+"], numeric=("x",))


def test_mostly_empty_column_keeps_its_type(load_table):
    rows = [f",{index % 5},{'ab'[index % 2]}" for index in range(20_000)]
    rows[9_000], rows[15_000] = "2.5,1,a", "3,1,a"
    assert load_table("\n".join(["x,z,y", *rows])).features.x.sum() == 5.5


def test_codes_that_differ_in_leading_zeros_remain_distinct(load_cells):
    assert load_cells(["007", "7", "12"]).schema.features[0].levels == ("007", "12", "7")
    assert load_cells(["007", "7", "12"], numeric=("x",)).features.x[:3].tolist() == [7, 7, 12]
    assert load_cells(["0", "00000", "02209"]).features.x[:3].tolist() == [0, 0, 2209]
    assert load_cells(["05", *range(30)]).features.x[0] == 5


@pytest.mark.parametrize(
    "cells",
    [
        [" $1,200.50 ", " $(1,000.00)", " $-   "],
        ["$   1,200.50", "$ (1,000.00)", "$ -"],
        ["1.200,50 €", "(1.000,00) €", "- €"],
        ["USD 1,200.50", "USD -1,000.00", "USD 0.00"],
        ["R$ 1.200,50", "-R$ 1.000,00", "R$ -"],
    ],
)
def test_accounting_formats_are_numbers(load_cells, cells):
    assert load_cells(cells).features.x[:3].tolist() == [1200.5, -1000, 0]


@pytest.mark.parametrize(
    ("cell", "timestamp"),
    [
        ("2024/03/01 3:00:11 PM GMT+1", "2024-03-01 14:00:11"),
        ("2024/03/01 3:00:11 PM GMT+5:30", "2024-03-01 09:30:11"),
        ("Fri, 01 Mar 2024 15:00:11 GMT", "2024-03-01 15:00:11"),
        ("March 2024", "2024-03-01"),
        ("Sept-2024", "2024-09-01"),
    ],
)
def test_named_time_zones_and_year_months_are_parsed(load_cells, cell, timestamp):
    days = load_cells([cell, "2020-01-01"]).features.x[0]
    assert days == load_cells([timestamp, "2020-01-01"]).features.x[0]


def test_excel_serial_numbers_are_parsed_in_date_columns(load_cells):
    dataset = load_cells(["45292", "45292.520833333336"], date=("x",))
    assert dataset.features.equals(load_cells(["2024-01-01", "2024-01-01 12:30"]).features)
    assert any("Excel's dates" in note for note in dataset.notes)
