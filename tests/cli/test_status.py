from rich.cells import cell_len

from tests.cli.commands import run_tuner
from tuner.storage import Limits, Store, StudyDefinition

NAMES = ["[bold]plain[/bold] :smile:", "鸢尾花", "long-" * 20]


def test_the_overview_is_aligned_and_shows_names_verbatim():
    with Store("tuner.db") as store:
        for name in NAMES:
            store.open_study(name, StudyDefinition(), Limits(budget=1_000))
    header, *lines = run_tuner("status").stdout.splitlines()
    name_cells = [line.partition("waiting")[0] for line in lines]
    assert sorted(cell.rstrip() for cell in name_cells) == sorted(NAMES)
    assert set(map(cell_len, name_cells)) == {header.index("State")}
    assert all("0/1,000" in line and line == line.rstrip() for line in lines)
    assert run_tuner("status", NAMES[2]).stdout.split()[:2] == ["Study", NAMES[2]]
