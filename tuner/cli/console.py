"""The two output streams, and the parameters that several commands share."""

import json
from typing import Annotated

import typer
from rich.console import Console

from tuner.spec.study import STORAGE_HELP, STORAGE_VARIABLE

# With markup and emoji codes off, names from users' data are shown as they are.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)

StorageOption = Annotated[
    str,
    typer.Option(
        "--storage",
        envvar=STORAGE_VARIABLE,
        metavar="URL",
        help=STORAGE_HELP,
        show_default=False,
        show_envvar=False,
    ),
]

AllowImportOption = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-import",
        metavar="MODULE",
        help="Trust classes of this module, besides tuner's and scikit-learn's. Can be repeated.",
    ),
]

JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object, and nothing else.")
]

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A name from `tuner status`.")]


def print_json(document: object) -> None:
    from pydantic_core import to_json

    print(json.dumps(json.loads(to_json(document, inf_nan_mode="null"))), flush=True)
