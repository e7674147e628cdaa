import csv
import io
import stat

import pandas as pd
import pytest

from tuner.errors import InvalidInputError
from tuner.model.output_files import (
    count_escaped_cells,
    format_csv,
    open_atomically,
    write_atomically,
)


def test_a_failed_write_leaves_the_old_file_and_no_temporary_file(path):
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_replaced_file_keeps_its_permissions_and_links(path):
    path.write_text("old")
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    write_atomically(link, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


def test_an_unwritable_path_raises_input_error(path):
    path.write_text("")
    with pytest.raises(InvalidInputError, match="cannot write"):
        write_atomically(path / "below.csv", "text")


@pytest.mark.parametrize("dtype", ["str", "category", object])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, f"'{cell}") for cell in ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]),
        *((cell, cell) for cell in ["-1", "+1.5e-3", "-", "<=50K", "a=b"]),
        ("a\r=1", "a\r=1"),
        ("\r=1", "'\r=1"),
    ],
)
def test_formulas_are_escaped_and_numbers_are_not(cell, expected, dtype):
    frame = pd.DataFrame({cell: [cell, "plain"]}, dtype=dtype)
    assert count_escaped_cells(frame) == ({} if cell == expected else {cell: 1})
    text = format_csv(frame)
    assert list(csv.reader(io.StringIO(text, newline=""))) == [[expected], [expected], ["plain"]]
