"""Results as Markdown tables and a chart."""

COLOURS = {"peer": "#b0b7c3", "ours": "#1f6feb", "floor": "#3fb950"}
LABELS = {"peer": "llama.cpp's converter", "ours": "gguf-convert", "floor": "a plain copy"}


def tables(results):
    conversions, extremes, kernels = (results.get(part, {}) for part in ("conversions", "extremes", "kernels"))
    yield from _table(
        [
            "Workload",
            "In, out (GB)",
            "Ours (s)",
            "Peer (s)",
            "Floor (s)",
            "Peer ÷ ours",
            "Ours ÷ floor",
            "Our MB",
            "Peer's MB",
        ],
        [
            [
                name,
                f"{of['input'] / 1e9:.1f}, {of['output'] / 1e9:.1f}",
                *(_time(of.get(who)) for who in ("ours", "peer", "floor")),
                _ratio(of, "peer", "ours"),
                _ratio(of, "ours", "floor"),
                *(_memory(of.get(who)) for who in ("ours", "peer")),
            ]
            for name, of in conversions.items()
        ],
    )
    yield from _table(
        ["Workload", "Ours, synced (s)", "Floor, synced (s)", "Ours ÷ floor"],
        [
            [name, _time(of["ours synced"]), _time(of["synced floor"]), _ratio(of, "ours synced", "synced floor")]
            for name, of in conversions.items()
            if "ours synced" in of
        ],
    )
    yield from _table(
        ["Workload", "Converting (CPU s)", "`verify` (CPU s)", "Ratio"],
        [
            [name, f"{of['convert']['cpu']:.2f}", f"{of['verify']['cpu']:.2f}", _ratio(of, "verify", "convert", "cpu")]
            for name, of in results.get("verifying", {}).items()
        ],
    )
    for cases in (results.get(part, {}) for part in ("resuming", "parts")):
        times = [of["median"] for of in cases.values()]
        rows = [[name, _time(of), f"{of['median'] / times[0]:.2f}"] for name, of in cases.items()]
        yield from _table(["Case", "Seconds", "Of the first"], rows)
    yield from _table(["Case", "Seconds", "MB"], [[name, _time(of), _memory(of)] for name, of in extremes.items()])
    yield from _table(["Kernel", "Billion weights a second"], [[name, f"{rate:.3g}"] for name, rate in kernels.items()])


def chart(conversions, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    figure = Figure(figsize=(8, 0.62 * len(conversions) + 0.9), layout="constrained")
    axes = figure.subplots()
    for place, who in enumerate(COLOURS):
        rows = [
            (row + 0.28 * (place - 1), of[who]["median"]) for row, of in enumerate(conversions.values()) if who in of
        ]
        if rows:
            bars = axes.barh(*zip(*rows, strict=True), height=0.26, color=COLOURS[who], label=LABELS[who])
            axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_yticks(range(len(conversions)), list(conversions))
    axes.invert_yaxis()
    axes.set_xlabel("seconds, median")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def _table(head, rows):
    if rows:
        yield from (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
        yield ""


def _time(of):
    return (
        "–"
        if of is None
        else "{median:.2f} ({low:.2f}–{high:.2f})".format(**of)
        if of["runs"] > 1
        else f"{of['median']:.2f}"
    )


def _memory(of):
    return "–" if of is None else f"{of['megabytes']:,.0f}"


def _ratio(of, first, second, key="median"):
    return f"{of[first][key] / of[second][key]:.2f}" if first in of else "–"
