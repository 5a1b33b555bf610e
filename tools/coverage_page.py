"""Write docs/coverage.md from the code: `make docs`."""

import collections
import csv
from pathlib import Path

from oarlock.compat.audit import gap_in

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "coverage.md"
TEMPLATE = """\
# API coverage

oarlock has **{present} of the {total}** Paddle names ({share:.1%}) that PaddleClas, PaddleDetection, PaddleSeg,
PaddleScience and PaddleOCR use. A name counts if it exists; an argument that is not supported raises
`NotImplementedError`. `make docs` generates this page from the code and `tools/used-names.tsv`.

To list what your own project would miss, without running it:

    oarlock check PATH

## By module

| Module | Names used | Present |
|---|--:|--:|
{modules}

## Missing names

{missing}
"""


def module_of(name: str) -> str:
    parts = name.split(".")[:-1]
    return ".".join(parts[:3] if parts[1:2] == ["nn"] else parts[:2])


def render() -> str:
    with (HERE / "used-names.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    missing = [row for row in rows if gap_in(row["name"])]
    used, lacking = (collections.Counter(module_of(row["name"]) for row in some) for some in (rows, missing))
    table = ["| Name | Projects | Files |", "|---|--:|--:|"]
    table += ["| `{name}` | {projects} | {files} |".format(**row) for row in missing]
    return TEMPLATE.format(
        present=len(rows) - len(missing),
        total=len(rows),
        share=1 - len(missing) / len(rows),
        modules="\n".join(f"| `{name}` | {count} | {count - lacking[name]} |" for name, count in used.most_common()),
        missing="\n".join(table) if missing else "None.",
    )


if __name__ == "__main__":
    PAGE.write_text(render())
