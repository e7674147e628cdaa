"""Runs the examples in the docs, and checks their commands, study files and links."""

import re
import shlex
import sys
import tomllib
import types
from dataclasses import fields

import pytest
import typer

from tests.cli.commands import ROOT, run_tuner
from tuner.cli.app import app
from tuner.spec.study import TuneSpec
from tuner.spec.validation import validate_spec

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXECUTED_SHELL_PAGE = "getting-started.md"


def read_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if dict(read_code_blocks(page)).get("python")],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNER_STORAGE", raising=False)
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for language, code in read_code_blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), vars(script))
        elif language == "sh" and page.name == EXECUTED_SHELL_PAGE:
            for line in code.splitlines():
                run = run_tuner(*shlex.split(line)[1:])
                assert run.exit_code == 0, run.stderr


def test_every_command_flag_and_study_file_shown_exists():
    commands = typer.main.get_command(app).commands
    shown_commands = set()
    for page in PAGES:
        for language, code in read_code_blocks(page):
            if language == "toml":
                validate_spec(TuneSpec, tomllib.loads(code))
            shell = code.replace("\\\n", " ") if language in ("sh", "bash", "console") else ""
            for name, arguments in re.findall(
                r"(?:^|[ /])tuner ([a-z]+)\b(.*)", shell, re.MULTILINE
            ):
                flags = {flag for item in commands[name].params for flag in item.opts}
                assert set(re.findall(r" (--[\w-]+)", arguments)) <= flags, (
                    f"{page.name}: {name}{arguments}"
                )
                shown_commands.add(name)
    assert shown_commands >= {"tune", "submit", "worker", "predict", "export"}


def test_every_key_of_a_study_file_is_documented():
    text = "".join(
        (ROOT / "docs" / name).read_text("utf-8") for name in ("commands.md", "tables.md")
    )
    documented = {word.replace("-", "_") for word in re.findall(r"`(?:--)?([\w-]+)", text)}
    assert {field.name for field in fields(TuneSpec)} <= documented


def test_links_resolve():
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = {
                    re.sub(r"[^\w -]", "", item).lower().replace(" ", "-") for item in headings
                }
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
