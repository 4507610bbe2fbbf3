"""report.tex: a sweep as a paper's booktabs tables."""

from collections import Counter
from collections.abc import Mapping, Sequence

from lookalike.experiment.reports.across import AcrossData
from lookalike.experiment.reports.comparison import Comparison, Variant
from lookalike.experiment.reports.settings import LENGTH_KEYS
from lookalike.experiment.reports.tables import TITLES
from lookalike.terminal import printable

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # at the start of a row, \\ would take them for its own
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    | {"±": r"$\pm$", "†": r"\dag{}"}
)

Cell = tuple[Variant, str]  # whose figure, and which


def latex_tables(comparisons: Sequence[Comparison], across: AcrossData | None = None) -> str:
    tables = [_across_data(across)] if across else []
    for comparison in comparisons:
        for figure in comparison.shown(["map", "map_all_queries", "map_seen", "map_unseen", "map_easy", "map_hard"]):
            tables.append(
                _table(f"{TITLES[figure]} on {comparison.title}", _by_length(comparison, figure), comparison.caveats)
            )
        if rows := _by_measure(comparison):
            tables.append(_table(f"Recall@K, R-precision and MAP@R on {comparison.title}", rows, comparison.caveats))
    return "\n".join(["% Needs \\usepackage{booktabs}.\n", *tables])


def plain_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of text. A wide one is scaled down to the page, which needs the package adjustbox."""
    lines = [" & ".join(map(_text, row)) for row in rows]
    table = _booktabs(_text(caption), list(map(_text, header)), lines)
    table = table.replace("\\begin{tabular}", "\\adjustbox{max width=\\linewidth}{\\begin{tabular}")
    return table.replace("\\end{tabular}", "\\end{tabular}}")


def _across_data(across: AcrossData) -> str:
    rows = {
        _text(name): {_text(data): (variant, "map") for data, variant in row.items()}
        for name, row in across.rows.items()
    }
    return _table(f"mAP on {', '.join(across.columns)}", rows, across.caveats, list(map(_text, across.columns)))


def _by_length(comparison: Comparison, figure: str) -> dict[str, dict[str, Cell]]:
    """Methods by lengths, as hashing papers have it."""
    variants = [variant for variant in comparison.variants if variant.has(figure)]
    code_lengths = {variant.length for variant in variants if variant.has("num_bits")}
    places = Counter((variant.series, variant.length) for variant in variants)
    rows: dict[str, dict[str, Cell]] = {}
    for variant in variants:
        length = variant.length or 0
        column = f"{length} bits" if length in code_lengths else f"{length // 8} bytes"
        alone = places[variant.series, variant.length] == 1  # few photos can cut two lengths to one
        rows.setdefault(_name(variant, comparison, LENGTH_KEYS if alone else ()), {})[column] = variant, figure
    return rows


def _by_measure(comparison: Comparison) -> dict[str, dict[str, Cell]]:
    """Methods by measures, as metric-learning papers have it. Hamming codes are left to the first table."""
    rows = {}
    for variant in comparison.variants:
        if variant.has("map_at_r") and not variant.has("num_bits"):
            hits = [name for name in variant.runs[0].metrics if name.startswith("hit_at_") and variant.has(name)]
            columns = {name.replace("hit_at_", "R@"): name for name in hits} | {
                "RP": "r_precision",
                "MAP@R": "map_at_r",
            }
            rows[_name(variant, comparison, ())] = {column: (variant, figure) for column, figure in columns.items()}
    return rows


def _name(variant: Variant, comparison: Comparison, without: Sequence[str]) -> str:
    name = variant.name(without, with_method=True) + ", untrained" * variant.kept_no_training
    classes = f" (+{variant.class_bytes} bytes)" if variant.class_bytes else ""
    return _text((name or variant.runs[0].name) + classes) + _marks(variant, comparison.caveats)


def _marks(variant: Variant, caveats: Sequence[str]) -> str:
    numbers = ",".join(str(caveats.index(caveat) + 1) for caveat in variant.caveats)
    return f"$^{{{numbers}}}$" if numbers else ""


def _table(
    subject: str, rows: Mapping[str, Mapping[str, Cell]], caveats: Sequence[str], data_sets: Sequence[str] = ()
) -> str:
    """Where the columns are `data_sets`, a caveat belongs to a cell, and not to its row."""
    by_length = sorted((cell for row in rows.values() for cell in row.items()), key=lambda cell: cell[1][0].length or 0)
    best: dict[str, float] = dict.fromkeys(data_sets, 0)
    for column, (variant, figure) in by_length:
        best[column] = max(best.get(column, 0), 0 if variant.kept_no_training else round(variant.mean(figure), 3))

    def cell(column: str, variant: Variant, figure: str) -> str:
        mean, sign, spread = variant.text(figure).partition(" ± ")
        is_best = round(variant.mean(figure), 3) == best[column] and not variant.kept_no_training
        mean = f"\\textbf{{{mean}}}" if is_best else mean
        return (f"{mean} $\\pm$ {spread}" if sign else mean) + (_marks(variant, caveats) if data_sets else "")

    lines = [
        " & ".join([name, *(cell(column, *row[column]) if column in row else "--" for column in best)])
        for name, row in rows.items()
    ]
    seeds = sorted({len(variant.runs) for _, (variant, _) in by_length})
    caption = [_text(f"{subject}."), "The highest of each column is in bold."]
    if any(variant.kept_no_training for _, (variant, _) in by_length):
        caption.append("Untrained rows do not compete for that.")
    if seeds != [1]:
        caption.append(f"Mean $\\pm$ standard deviation over {' or '.join(map(str, seeds))} seeds.")
    caption += [f"$^{{{number}}}${_text(caveat)}." for number, caveat in enumerate(caveats, 1)]
    return _booktabs(" ".join(caption), ["Method", *best], lines)


def _booktabs(caption: str, header: Sequence[str], lines: Sequence[str]) -> str:
    return "\n".join(
        [
            "\\begin{table}",
            "\\centering",
            f"\\caption{{{caption}}}",
            f"\\begin{{tabular}}{{l{'c' * (len(header) - 1)}}}",
            "\\toprule",
            f"{' & '.join(header)} \\\\",
            "\\midrule",
            *(f"{line} \\\\" for line in lines),
            "\\bottomrule",
            "\\end{tabular}",
            "\\end{table}\n",
        ]
    )


def _text(text: str) -> str:
    return printable(text).translate(_ESCAPES)
