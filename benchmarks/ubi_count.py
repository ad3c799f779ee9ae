"""Counts a UBI bulk export in plain Python, sharing no code with the product, and compares with a run's output.

Usage: ubi_count.py EXPORT.ndjson OUT
"""

import json
import sys
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

import duckdb
from rapidfuzz.distance import OSA


def read_events(path):
    for line in set(path.read_text(encoding="utf-8").splitlines()):
        row = json.loads(line)
        if "index" not in row:
            raw = row["timestamp"]
            time = datetime.fromisoformat(raw) if isinstance(raw, str) else datetime.fromtimestamp(raw / 1000, UTC)
            row["time_s"] = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
            row["action"] = row.get("action_name", "query")
            row["text"] = " ".join(row["user_query"].lower().split()) if row["action"] == "query" else ""
            yield row


def should_fold(row, last):
    text, last_text = row["text"], last["text"]
    max_distance = 2 if max(len(text), len(last_text)) >= 6 else 1
    is_prefix = text.startswith(last_text) or last_text.startswith(text)
    is_typing = is_prefix or OSA.distance(text, last_text) <= max_distance
    age_s = row["time_s"] - last["time_s"]
    is_continued = text.startswith(last_text) and text[len(last_text) : len(last_text) + 1] != " "
    is_keystroke = not last["is_used"] and ((age_s <= 2 and is_typing) or (age_s <= 10 and is_continued))
    return row["start"] == last["start"] and (text == last_text or is_keystroke)


def count_export(path):
    totals, searches = Counter(), []
    events = sorted(
        read_events(path), key=lambda row: (row["client_id"], row["time_s"], row["action"] != "query", len(row["text"]))
    )
    for _, rows in groupby(events, lambda row: row["client_id"]):
        queries_by_id, queries, previous = {}, [], None
        for row in rows:
            is_same_session = previous and row["time_s"] - previous["time_s"] <= 1800
            row["start"] = previous["start"] if is_same_session else row["time_s"]
            previous, parent_query = row, queries_by_id.get(row["query_id"])
            if row["text"]:
                queries_by_id[row["query_id"]] = row
                queries.append(row)
                row["clicks"] = row["carts"] = 0
            elif row["action"] in ("click", "add_to_cart", "purchase"):
                if parent_query and row["time_s"] - parent_query["start"] <= 86_400:
                    parent_query["clicks" if row["action"] == "click" else "carts"] += 1
                else:
                    totals["orphan"] += 1
        totals["sessions"] += len({row["start"] for row in queries})
        groups = []
        for last, row in zip([None, *queries], queries, strict=False):
            is_repeat = last and (last["start"], last["text"]) == (row["start"], row["text"])
            row["is_used"] = row["clicks"] or (is_repeat and (last["is_used"] or row["time_s"] - last["time_s"] > 2))
            groups += [] if last and should_fold(row, last) else [[]]
            groups[-1].append(row)
        for last, group in zip([None, *groups], groups, strict=False):
            is_retyped = last and (last[-1]["start"], last[-1]["text"]) == (group[-1]["start"], group[-1]["text"])
            searches += [] if is_retyped else [[]]
            searches[-1] += group
    for rows in searches:
        hits = [row.get("query_response_hit_ids") for row in rows if row["text"] == rows[-1]["text"]]
        totals.update(searches=1, clicks=sum(row["clicks"] for row in rows), empty=all(ids == [] for ids in hits))
        totals.update(abandoned=not any(row["clicks"] for row in rows), converted=any(row["carts"] for row in rows))
    return dict(totals)


def main(path, output):
    audit = json.loads((output / "audit.json").read_text())
    searches = duckdb.read_parquet(f"{output}/searches/*/*.parquet")
    conditions = {"empty": "result_count = 0", "abandoned": "abandoned", "converted": "conversions > 0"}
    actual = {name: audit[name] for name in ("orphan", "sessions", "searches", "clicks")}
    actual |= {name: len(searches.filter(condition)) for name, condition in conditions.items()}
    assert count_export(path) == actual, (count_export(path), actual)
    print("Equal:", actual)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
