"""Runs the benchmarks, each in its own process, and prints the tables of docs/benchmarks.md."""

import re
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import create_parser

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
SECTION = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def run_benchmark(name: str, data: Path | None) -> str:
    command = [sys.executable, "-m", f"benchmarks.{name}", *(["--data", str(data)] if data else [])]
    lines = []
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(f"benchmarks.{name} failed")
    return "".join(lines).strip()


def write_section(name: str, tables: str) -> None:
    def replace_section(section: re.Match[str]) -> str:
        return f"{section[1]}\n{tables}\n\n{section[3]}" if section[2] == name else section[0]

    PAGE.write_text(SECTION.sub(replace_section, PAGE.read_text("utf-8")), "utf-8")


def main() -> None:
    names = [section[2] for section in SECTION.finditer(PAGE.read_text("utf-8"))]
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--write", action="store_true", help="put the tables into the page")
    options = parser.parse_args()
    for name in options.only:
        tables = run_benchmark(name, options.data and options.data.resolve())
        if options.write:
            write_section(name, tables)


if __name__ == "__main__":
    main()
