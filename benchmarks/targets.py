"""The targets for batches, for decoding and for whole sequences, from the parts that have run."""

from benchmarks.tables import table, text, verdict

TIMES_ESPNET = {"separation": 15, "features": 12, "meetings": 11, "sensors": 20, "speaker": 5}
LATER_FLAC_EPOCHS = 45
PER_CENT_WAITING = 2
TIMES_DECODING = {"FLAC": 3, "MP3, 48 to 16 kHz": 0.85, "Opus": 0.95}
PER_CENT_WAITING_FOR_DECODES = 3
TIMES_INFO = 1
PER_CENT_PADDING = {1: 2, 8: 3}  # by the number of ranks
PER_CENT_OF_LIMIT = 95
TIMES_LHOTSE = 4
SECONDS_TO_START = 1
TIMES_MEMORY_OF_CHUNKS = 1.05  # The same memory, give or take what differs between runs.


def against_espnet(title, ours, results, target):
    ratio = ours["rate"] / results["espnet"]["rate"]
    return {"": title, "reached": f"{ratio:.1f}x", "target": verdict(f"{target}x", ratio >= target)}


def batch_rows(parts):
    measured = {name: tables[0]["measured"] for name, tables in parts.items() if tables}
    for name, results in measured.get("throughput", {}).get("workloads", {}).items():
        if "espnet" in results and name != "speaker":
            yield against_espnet(name, results["seqchunk"], results, TIMES_ESPNET[name])
    if "espnet" in (reuse := measured.get("reuse", {})).get("flac", {}):
        ours = reuse["later"]["seqchunk"]
        yield against_espnet("FLAC, later epochs", ours, reuse["flac"], LATER_FLAC_EPOCHS)
    if "espnet" in (slow := measured.get("latency", {})):
        yield against_espnet("5 ms of latency", slow["seqchunk"], slow, 1)
    if "training" in parts:
        rows = parts["training"][0]["rows"]
        held = [row["seqchunk"] for row in rows if row["GIL"] == "held" and "target" in row]
        if held:
            yield {
                "": "waiting beside a 20 ms step that holds the GIL",
                "reached": f"{min(held):.1f} to {max(held):.1f}%",
                "target": verdict(f"{PER_CENT_WAITING}%", max(held) < PER_CENT_WAITING),
            }


def copied(heading, part_table, column):
    for row in part_table["rows"]:
        cells = {"": f"{heading}: {row['files']}", "reached": row[column], "target": row["target"]}
        yield cells | {peer: row.get(peer) for peer in ("SPDL", "sphn")}


def decoding_rows(parts):
    if "first_epoch" in parts:
        speed, waits = parts["first_epoch"]
        yield from copied("first epoch, times only decoding", speed, "seqchunk")
        yield from copied("per cent waiting, GIL held", waits, "seqchunk")
    if "throughput" in parts:
        results = parts["throughput"][0]["measured"]["workloads"].get("speaker", {})
        if "espnet" in results:
            title = "first epoch, times ESPnet: speaker"
            yield against_espnet(title, results["seqchunk"], results, TIMES_ESPNET["speaker"])
    if "compressed" in parts:
        yield from copied("crops, times a seek and a read", parts["compressed"][0], "x soundfile")
    if "scan" in parts:
        yield from copied("first open, times soundfile.info", parts["scan"][0], "x soundfile.info")


def target_row(title, reached, unit, target, is_met):
    cells = {"": title, "reached": f"{text(reached)}{unit}"}
    return cells | {"target": verdict(f"{target}{unit}", is_met)}


def padding_rows(part_table):
    for row in part_table["rows"]:
        if row["sampler"] == "seqchunk":
            ranks = row["ranks"]
            padding = row["padding, %"]
            most = PER_CENT_PADDING[ranks]
            yield target_row(f"padding, ranks: {ranks}", padding, "%", most, padding < most)
            used = row["limit used, %"]
            title = f"limit used, with padding, ranks: {ranks}"
            yield target_row(title, used, "%", PER_CENT_OF_LIMIT, used >= PER_CENT_OF_LIMIT)


def million_rows(part_table):
    for origin, results in part_table["measured"].items():
        whole = results["whole"]
        slowest = max(whole["first batch, s"], whole["resume, s"], whole["on other ranks, s"])
        title = f"a million from {origin}: slowest first batch or resume"
        yield target_row(title, slowest, " s", SECONDS_TO_START, slowest <= SECONDS_TO_START)
        for kind in ("private", "resident"):
            ratio = whole[f"{kind}, MB"] / results["chunks"][f"{kind}, MB"]
            title = f"a million from {origin}: {kind} memory, times that of chunks"
            is_met = ratio <= TIMES_MEMORY_OF_CHUNKS
            yield target_row(title, ratio, "x", TIMES_MEMORY_OF_CHUNKS, is_met)


def whole_rows(parts):
    if "padding" in parts:
        yield from padding_rows(parts["padding"][0])
    if "utterances" in parts:
        results = parts["utterances"][0]["measured"]
        if "Lhotse" in results:
            ratio = results["seqchunk"]["rate"] / results["Lhotse"]["rate"]
            title = "FLAC and text, first epoch, times Lhotse"
            yield target_row(title, ratio, "x", TIMES_LHOTSE, ratio >= TIMES_LHOTSE)
    if "million_texts" in parts:
        yield from million_rows(parts["million_texts"][0])


def summary(parts):
    tables = [
        table("Targets", "Times ESPnet at its best worker count.", list(batch_rows(parts))),
        table("Targets for decoding", "From the tables above.", list(decoding_rows(parts))),
        table("Targets for whole sequences", "From the tables above.", list(whole_rows(parts))),
    ]
    return [targets for targets in tables if targets["rows"]]
