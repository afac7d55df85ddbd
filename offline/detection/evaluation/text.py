"""A report for the terminal."""

from offline.detection.evaluation.report import Report
from offline.detection.evaluation.tally import Figures
from offline.training.tables import markdown_table

# Heading, figure, and format.
_ALERTS = (
    ("clips", "clips", "d"),
    ("clip AP", "clip_ap", ".3f"),
    ("clip recall", "clip_recall", ".1%"),
    ("false events", "false_events", "d"),
    ("per hour", "false_events_per_hour", ".1f"),
)
_DETECTION = (
    ("segment ER", "segment_error_rate", ".3f"),
    ("segment F", "segment_f", ".1%"),
    ("event F", "event_f", ".1%"),
    ("onset F", "onset_f", ".1%"),
    ("PSDS1", "psds1", ".3f"),
    ("PSDS2", "psds2", ".3f"),
)
_LATENCY = (
    ("events", "events", "d"),
    ("recall", "recall", ".1%"),
    ("median latency s", "latency_median_s", ".2f"),
    ("90th percentile s", "latency_p90_s", ".2f"),
)
_Columns = tuple[tuple[str, str, str], ...]


def as_text(report: Report) -> str:
    data, overall = report.data, report.overall
    parts = [
        f"{report.system} on {data['folder']} ({data['layout']}, {data['part']}): "
        f"{data['recordings']} recordings, {data['duration_s'] / 60:.1f} min"
        + (f"; {data['skipped']} skipped" if data["skipped"] else "")
    ]
    if overall["events"]:
        parts += [_table(report, _DETECTION), _errors(overall), _table(report, _LATENCY)]
    parts += [_table(report, _ALERTS), "\n".join(_notes(report))]
    return "\n\n".join(part.strip() for part in parts)


def _table(report: Report, columns: _Columns) -> str:
    overall = report.overall | {"clip_ap": report.overall["clip_map"]}
    rows = [*report.classes.items(), ("(overall)", overall)]
    return markdown_table(
        ["label", *(heading for heading, _, _ in columns)],
        [[label, *(_shown(row[name], form) for _, name, form in columns)] for label, row in rows],
    )


def _errors(overall: Figures) -> str:
    kinds = ("substitutions", "deletions", "insertions")
    errors = " + ".join(f"{overall[f'segment_{kind}']:.3f} {kind}" for kind in kinds)
    means = ", ".join(f"{k} {overall[f'{k}_macro_f']:.1%}" for k in ("segment", "event", "onset"))
    return f"Segment ER = {errors}.\nMean F of the classes: {means}."


def _notes(report: Report) -> list[str]:
    notes, used = [], report.parameters
    if report.data["without_times"]:
        notes.append(
            f"{report.data['without_times']} clips have labels but no times, so they count only "
            "for the clip figures and false events."
        )
    for side, text in (("data", "in the data"), ("system", "in the model or scores")):
        if labels := report.unmatched[side]:
            notes.append(f"Not scored, as only {text}: {', '.join(labels)}.")
    if report.overall["events"]:
        notes.append(
            f"Segments of {used['segment_s']:g} s; collar {used['collar_s']:g} s, for offsets at "
            f"least {used['offset_share']:.0%} of the length."
        )
        for name in ("psds1", "psds2"):
            pairs = (f"{key} {value:g}" for key, value in used[name].items() if value is not None)
            notes.append(f"{name.upper()}: {', '.join(pairs)}.")
    ranges = []
    for name, unit in (("threshold", ""), ("hold_s", " s")):
        values = sorted(each[name] for each in used["classes"].values())
        span = dict.fromkeys(f"{value:.3g}" for value in (values[0], values[-1]))
        ranges.append(f"{' to '.join(span)}{unit}")
    return [*notes, f"Thresholds {ranges[0]}; holds {ranges[1]}. --json lists them by class."]


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
