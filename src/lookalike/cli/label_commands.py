"""The commands around an index's labels."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from lookalike.cli.options import Allow, AsJson, Checkpoint, Crops, Html, LabelSeparator, Precision, require_page
from lookalike.errors import LookalikeError, require_number
from lookalike.terminal import note, say, show_table

_FINDINGS_SHOWN = 30

app = typer.Typer()


@app.command(epilog="Example: lookalike identify shop.index photo.jpg")
def identify(
    index: Path,
    photos: Annotated[list[str], Argument(help="Image files. One that cannot be read stops no other.")],
    k: Annotated[int, Option("-k", help="Candidates for each photo.")] = 5,
    crop: Crops = None,
    as_json: AsJson = False,
) -> None:
    """Say which label a photo shows, or that it is unknown."""
    from lookalike.images.decode import UnreadableImage
    from lookalike.index.api import PhotoIndex
    from lookalike.index.identify import answers

    opened, has_failed = PhotoIndex(index), False
    for photo, box in ((photo, box) for photo in photos for box in list[Any](crop or [None])):
        try:
            answer = opened.identify(photo, k, box=box)
        except UnreadableImage as error:
            note(f"error: {error}")
            has_failed = True
            continue
        if as_json:
            print(json.dumps({"query": photo, **({"crop": box} if box else {}), **answers.as_json(answer)}))
            continue
        part = " ({:g},{:g},{:g},{:g})".format(*box) if box else ""
        say(f"\n{photo}{part}: {'unknown' if answer.label is None else answer.label}")
        rows = [[each.label, f"{each.confidence:.3f}", each.hit.name] for each in answer.candidates]
        show_table(["label", "confidence", "closest photo"], rows)
    raise typer.Exit(int(has_failed))


@app.command("evaluate", epilog="Example: lookalike evaluate shop.index queries/ --calibrate")
def evaluate_index(
    places: Annotated[
        list[str], Argument(metavar="INDEX [INDEX] QUERIES", help="QUERIES is a labelled folder or table.")
    ],
    calibrate: Annotated[bool, Option("--calibrate", help="Set the index's confidence from these queries.")] = False,
    false_accepts: Annotated[float | None, Option(help="The share of unknown labels' queries that may pass.")] = None,
    html: Html = None,
    as_json: AsJson = False,
    label_separator: LabelSeparator = None,
    allow: Allow = None,
) -> None:
    """Score an index as it is served. Given two, exit with 1 if the second is worse."""
    if len(places) not in (2, 3):
        raise typer.BadParameter("Give one index or two, and then the queries.")
    require_number("--false-accepts", 0.05 if false_accepts is None else false_accepts, least=0.0001, most=0.5)
    require_page(html)

    from lookalike.data.sources.source import open_source
    from lookalike.index.search import Searcher
    from lookalike.index.storage.folder import IndexStore
    from lookalike.index.update.apply import store_calibration
    from lookalike.inspection import reports
    from lookalike.inspection.evaluate import Evaluation, compare, read_queries

    stores = [IndexStore(Path(place)) for place in places[:-1]]
    searchers = [Searcher(store.read_finished()) for store in stores]
    queries, results = read_queries(open_source(places[-1], label_separator, allow or ())), []
    for store, searcher in zip(stores, searchers, strict=True):
        result = Evaluation.of(searcher, queries)
        if calibrate:
            result = result.calibrated(false_accepts or result.calibration.false_accepts)
            store_calibration(store, result.calibration)
        results.append(result.at(false_accepts) if false_accepts and not calibrate else result)
    for text in dict.fromkeys(text for result in results for text in result.notes):
        note(text)
    figures, differences = [result.figures() for result in results], compare(*results) if len(results) > 1 else {}
    if as_json:
        both = {"first": figures[0], "second": figures[-1], "differences": differences}
        print(json.dumps(both if differences else figures[0]))
    else:
        rows = [[name, *(reports.shown(each[key]) for each in figures)] for key, name in reports.FIGURES.items()]
        for row, key in zip(rows, reports.FIGURES, strict=True) if differences else ():
            row.append(reports.shown_difference(differences[key]) if key in differences else "")
        show_table(["", *places[:-1], *["difference (95% interval)"] * bool(differences)], rows)
    if calibrate:
        note("The confidence is now set from these queries, so its figures on them are a little too good.")
    if html:
        reports.write_evaluation(html, list(zip(places, results, strict=False)), differences)
        note(f"Page: {html}")
    raise typer.Exit(int(any(each["is_worse"] for each in differences.values())))


@app.command(epilog="Example: lookalike audit photos/ --html audit.html")
def audit(
    source: Annotated[str, Argument(help="An index, or a folder, a table or shards, which are encoded first.")],
    checkpoint: Checkpoint = None,
    precision: Precision = None,
    html: Html = None,
    as_json: AsJson = False,
    label_separator: LabelSeparator = None,
    allow: Allow = None,
) -> None:
    """List likely wrong labels, strays, copies, and labels that are one thing. Changes nothing."""
    require_page(html)

    from lookalike.index.search import Searcher
    from lookalike.index.storage.folder import IndexStore
    from lookalike.index.update.command import update_index
    from lookalike.inspection import audit as auditing
    from lookalike.inspection import reports

    with tempfile.TemporaryDirectory() as scratch:
        if not (store := IndexStore(Path(source))).exists() or checkpoint:
            how: dict[str, Any] = {"label_separator": label_separator, "allow": allow or (), "precision": precision}
            store = IndexStore(Path(scratch, "index"))
            for name, reason in update_index(source, store.path, checkpoint=checkpoint, **how).skipped.items():
                note(f"Skipped {name}: {reason}.")
        elif precision or label_separator:
            raise LookalikeError("An index is audited as it is. Leave --precision and --label-separator out.")
        findings = auditing.audit(Searcher(index := store.read_finished()))
        if html:
            reports.write_audit(html, source, index, findings)
            note(f"Page: {html}")
    lines = [finding.as_json() for finding in findings]
    if as_json:
        for line in lines:
            print(json.dumps(line))
    elif lines:
        header = ["doubt", "kind", "id", "label", "suggested"]
        show_table(
            header,
            [[f"{line['doubt']:.2f}", *(line[name] or "" for name in header[1:])] for line in lines[:_FINDINGS_SHOWN]],
        )
    note(f"Findings among {len(index):,} photos: {len(lines):,}. --json lists all. Nothing was changed.")
