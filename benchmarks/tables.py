"""Results as Markdown. A table is a title, a note on the method, and rows of cells by column."""

from benchmarks.loaders import LABELS

RATES = "Output GB/s. A peer's worker count is in brackets; ~ marks a rate from part of an epoch."


def table(title, note, rows, measured=None):
    return {"title": title, "note": note, "rows": rows, "measured": measured}


def text(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def rate_cell(result):
    workers = "" if result["workers"] is None else f" ({result['workers']})"
    return f"{'' if result['whole'] else '~'}{text(result['rate'])}{workers}"


def rate_cells(results, target=None):
    """Each contender's rate, then seqchunk's ratios."""
    cells = {label: rate_cell(results[n]) if n in results else None for n, label in LABELS.items()}
    ours = results["seqchunk"]["rate"]
    if "espnet" in results:
        cells["x ESPnet"] = ratio = ours / results["espnet"]["rate"]
        if target:
            cells["target"] = verdict(f"{target}x", ratio >= target)
    peers = [results[name]["rate"] for name in LABELS if name in results and name != "seqchunk"]
    if len(peers) > 1:
        cells["x best peer"] = ours / max(peers)
    return cells


def verdict(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


def markdown(table):
    rows = table["rows"]
    columns = dict.fromkeys(column for row in rows for column in row)
    columns = [column for column in columns if any(text(row.get(column)) for row in rows)]
    cells = [columns, *([text(row.get(column)) for column in columns] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells]
    return "\n".join([f"## {table['title']}", "", table["note"], "", *lines, ""])
