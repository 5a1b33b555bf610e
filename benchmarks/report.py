"""Turn the race's results into Markdown tables, and a bar chart.

    python benchmarks/report.py build/race.json --chart docs/images/race.svg

The results are the race's JSON, or a file that holds its printed table.
"""

import argparse
import math
from pathlib import Path

from race.results import EAGER_TORCHES, PADDLES, PEERS, fastest, parse, verdicts

TITLES = {
    "paddle-eager": "Paddle eager",
    "paddle-static": "Paddle to_static",
    "paddle-onednn": "Paddle oneDNN",
    "torch-eager": "PyTorch eager",
    "torch-nchw": "PyTorch NCHW",
    "torch-compile": "torch.compile",
    "jax-jit": "JAX jit",
    "oarlock-eager": "oarlock eager",
    "oarlock-compile": "oarlock --compile",
    "oarlock-static": "oarlock to_static",
    "oarlock-step": "oarlock step",
}
TABLES = [("One step, in ms", "step", 1e3), ("Warm-up, in s", "warm_up", 1), ("Peak memory, in MB", "peak_mb", 1)]
BARS = [
    ("oarlock", ["oarlock-step"], "#0b6bcb"),
    ("JAX", ["jax-jit"], "#e0a030"),
    ("PyTorch", [*EAGER_TORCHES, "torch-compile"], "#c9695a"),
    ("Paddle", PADDLES, "#8b949e"),
]
WIDTH, LEFT, RIGHT, TOP, BAR_HEIGHT, GAP = 760, 110, 90, 84, 13, 14


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(results, title, key, scale):
    """One figure for each workload and engine, the lowest of each row in bold."""
    names = [name for name in TITLES if any(name in engines for engines in results.values())]
    rows = [[title, *(TITLES[name] for name in names)], ["---", *["--:"] * len(names)]]
    for workload, engines in results.items():
        values = {name: result[key] for name, result in engines.items() if key in result}
        cells = dict.fromkeys(engines, "fails") | {name: figure(value * scale) for name, value in values.items()}
        if values:
            lowest = min(values, key=values.get)
            cells[lowest] = f"**{cells[lowest]}**"
        rows.append([workload, *(cells.get(name, "") for name in names)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def text(x, y, words, anchor="start", size=11):
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart(results):
    """Each framework's speed in its fastest mode, as a multiple of the best peer's on that workload."""
    groups = {
        workload: (best, [fastest(engines, names) for _, names, _ in BARS])
        for workload, engines in results.items()
        if (best := fastest(engines, PEERS))
    }
    most = math.ceil(max((best / step for best, steps in groups.values() for step in steps if step), default=1))
    unit, group_height = (WIDTH - LEFT - RIGHT) / most, len(BARS) * BAR_HEIGHT + GAP
    bottom = TOP + len(groups) * group_height - GAP / 2
    parts = [box(0, 0, WIDTH, bottom + 28, "#ffffff")]
    parts.append(text(LEFT, 26, "Training speed, relative to the fastest other framework", size=16))
    parts.append(text(LEFT, 44, "Longer is faster. Each peer is in its fastest mode; oarlock compiles the whole step."))
    for position, (title, _, colour) in enumerate(BARS):
        parts += [box(LEFT + 90 * position, 56, 11, 11, colour), text(LEFT + 90 * position + 16, 66, title, size=12)]
    for tick in range(0, most + 1, math.ceil(most / 10)):
        parts.append(box(LEFT + tick * unit, TOP - 6, 1, bottom - TOP + 6, "#e1e4e8"))
        parts.append(text(LEFT + tick * unit, bottom + 16, f"{tick}x", "middle"))
    for index, (workload, (best, steps)) in enumerate(groups.items()):
        top = TOP + index * group_height
        parts.append(text(LEFT - 10, top + len(BARS) * BAR_HEIGHT / 2 + 4, workload, "end", 13))
        for position, (step, (_, _, colour)) in enumerate(zip(steps, BARS)):
            y, length = top + position * BAR_HEIGHT, best / step * unit if step else 0
            parts.append(box(LEFT, y, length, BAR_HEIGHT - 2, colour))
            parts.append(text(LEFT + length + 5, y + 9.5, f"{figure(step * 1e3)} ms" if step else "no result", size=10))
    style = 'font-family="Helvetica, Arial, sans-serif" fill="#24292f"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + 28:.0f}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="where to write the chart, as SVG")
    options = parser.parse_args()
    results = parse(options.results.read_text())
    if not results:
        parser.error(f"{options.results} holds no results of the race")
    print(*(table(results, *columns) for columns in TABLES), sep="\n\n", end="\n\n")
    print(*(f"- {verdict}" for verdict in verdicts(results)), sep="\n")
    for workload, engines in results.items():
        for name, result in engines.items():
            if "failure" in result:
                print(f"- {TITLES[name]} fails on {workload}: {result['failure']}")
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
