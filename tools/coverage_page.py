"""Write the coverage page, from the census and `project-results.toml`, to the path given: `make docs`."""

import sys
import textwrap
import tomllib
from pathlib import Path

import census

RESULTS = Path(__file__).with_name("project-results.toml")
TEMPLATE = """\
# Coverage

This page lists the jobs that were run on real Paddle projects, then counts the names of Paddle 3.3.1 that exist.
`make docs` generates it from the code and `tools/project-results.toml`. To list what your own project would miss,
without running it:

    oarlock check PATH

## Projects

The projects are unchanged, except where a row says so. Jobs use tiny data and a few steps, on a CPU under Linux on
x86-64 with Python 3.11. They show that a path through a project works, not that all its models do, nor that a long
training converges. "As in Paddle" means that a figure was compared with one that Paddle 3.3.1 computed from the same
weights.

### From PyPI

`make test-projects` installs these and runs the jobs, which are in `tests/projects/`.

{packages}

### From checkouts

These use a repository's own tools and configurations. `make test-projects` does not run them.

{checkouts}

## Names

{totals}

A name counts if it exists, which does not show that all its arguments work; one that does not raises
`NotImplementedError`. A module counts if it is public and declares `__all__`.
`python tools/census.py check --list` prints all that is missing, members included.

{left_out}

{modules}
"""


def table(heading: str, alignment: str, rows: list[list[object]]) -> str:
    return "\n".join([heading, alignment, *["| " + " | ".join(map(str, row)) + " |" for row in rows]])


def projects_table(projects: list[dict[str, str]]) -> str:
    rows = [[project["project"], " ".join(project["jobs"].split()), project["result"]] for project in projects]
    return table("| Project | Jobs | Result |", "|---|---|---|", rows)


def quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def render() -> str:
    results, found = tomllib.loads(RESULTS.read_text(encoding="utf-8")), census.take()
    totals = [[what, tally, f"{tally.share:.1%}"] for what, tally in found.totals.items()]
    modules = [[f"`{name}`", tally, found.members[name], quoted(tally.missing)] for name, tally in found.names.items()]
    left_out = f"These modules are out of scope, and are not counted: {quoted(census.OUT_OF_SCOPE)}."
    return TEMPLATE.format(
        packages=projects_table(results["packages"]),
        checkouts=projects_table(results["checkouts"]),
        totals=table("| What | Present | Share |", "|---|--:|--:|", totals),
        left_out=textwrap.fill(left_out, 120),
        modules=table("| Module | Names | Members | Missing names |", "|---|--:|--:|---|", modules),
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render(), encoding="utf-8")
