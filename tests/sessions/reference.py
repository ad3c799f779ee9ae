"""A reference sessionizer that processes one event at a time, with the default thresholds as literals."""

from collections import Counter
from datetime import timedelta
from itertools import groupby

from rapidfuzz.distance import OSA


def _get_sort_key(row):
    rank = {"query": 0, "click": 1, "exit": 3}.get(row["action"], 2)
    text = row.get("query")
    leading_values = [row.get("page"), text and len(text), text, row.get("position"), row["action"]]
    values = leading_values + [row.get(name) for name in ("answer_shown", "dwell_s", "query_id")]
    return row["user_id"], row["timestamp"], rank, *((value is not None, value or 0) for value in values)


def _is_keystroke(row, run):
    """Return whether `row` replaces `run`, the latest consecutive query rows with equal text."""
    current, previous = row["text"], run[-1]["text"]
    age = row["timestamp"] - run[-1]["timestamp"]
    if any(earlier["clicked"] or earlier["is_page_turn"] for earlier in run):
        return False
    is_typo = OSA.distance(current, previous) <= (2 if max(len(current), len(previous)) >= 6 else 1)
    if age <= timedelta(seconds=2) and (current.startswith(previous) or previous.startswith(current) or is_typo):
        return True
    return age <= timedelta(seconds=10) and current.startswith(previous) and current[len(previous)] != " "


def _correct_clock_skew(rows):
    """Delay the clicks and conversions that precede the first query with their `query_id` by up to a minute."""
    first_queries = {}
    for row in rows:
        if row["action"] == "query" and row.get("query_id"):
            first_queries.setdefault(row["query_id"], row["timestamp"])
    for query_id, time in first_queries.items():
        early_rows = [
            row
            for row in rows
            if row["action"] in ("click", "convert")
            and row.get("query_id") == query_id
            and time - timedelta(seconds=60) <= row["timestamp"] < time
        ]
        delay = max((time - row["timestamp"] for row in early_rows), default=None)
        for row in early_rows:
            row["timestamp"], row["is_delayed"] = row["timestamp"] + delay, True
    return sorted(rows, key=lambda row: (row["timestamp"], row.get("is_delayed", False)))


def sessionize(events):
    """Return searches, sessions and clicks as sorted tuples, and the row count of each status."""
    distinct_rows = list(
        {
            tuple(sorted((name, value) for name, value in row.items() if value is not None)): dict(row)
            for row in events
        }.values()
    )
    status_counts, searches, sessions = Counter(duplicate=len(events) - len(distinct_rows)), [], []
    for _, rows in groupby(sorted(distinct_rows, key=_get_sort_key), lambda row: row["user_id"]):
        windows, queries_by_id = [], {}
        for row in _correct_clock_skew(list(rows)):
            if not windows or row["timestamp"] - windows[-1][-1]["timestamp"] > timedelta(minutes=30):
                windows.append([])
                latest_query = None
            windows[-1].append(row)
            row["text"] = " ".join((row.get("query") or "").lower().split())
            if row["text"]:
                latest_query = queries_by_id[row.get("query_id")] = row
                row["clicked"] = False
            references_query = row["action"] in ("click", "convert") and row.get("query_id")
            row["query_row"] = queries_by_id.get(row["query_id"]) if references_query else latest_query
            if row["action"] == "click" and row["query_row"]:
                row["query_row"]["clicked"] = True
        for window in windows:
            window_searches = _build_searches(window)
            searches += window_searches
            if window_searches:
                sessions.append(
                    (window[0]["user_id"], window[0]["timestamp"], window[-1]["timestamp"], window_searches)
                )
            for index, row in enumerate(window):
                status_counts[_attribute_event(row, window[index + 1 :], bool(window_searches))] += 1
    clicks = [
        (row["user_id"], row["timestamp"], row["dwell"], row["satisfied"])
        for search in searches
        for row in search["clicks"]
    ]
    return (
        sorted(map(_summarize_search, searches)),
        sorted(
            (user, start, end, len(window_searches), sum(len(search["clicks"]) for search in window_searches))
            for user, start, end, window_searches in sessions
        ),
        sorted(clicks, key=str),
        dict(+status_counts),
    )


def _build_searches(window):
    groups, run = [], []
    for row in (row for row in window if row["text"]):
        is_repeat = bool(run) and row["text"] == run[-1]["text"]
        row["is_page_turn"] = is_repeat and (
            (row.get("page") or 1) != (run[-1].get("page") or 1)
            or row["timestamp"] - run[-1]["timestamp"] > timedelta(seconds=2)
        )
        if not (is_repeat or (run and _is_keystroke(row, run))):
            groups.append([])
        groups[-1].append(row)
        run = [*run, row] if is_repeat else [row]
    searches = []
    for rows in groups:
        if not searches or searches[-1]["text"] != rows[-1]["text"]:
            searches.append({"user": rows[0]["user_id"], "time": rows[0]["timestamp"], "clicks": [], "conversions": 0})
        searches[-1] |= {"query": rows[-1]["query"], "text": rows[-1]["text"]}
        for row in rows:
            row["search"] = searches[-1]
    return searches


def _attribute_event(row, later_rows, in_session):
    """Add `row` to the totals of its search, and return its status."""
    if not row["query_row"]:
        is_orphan = row["action"] == "click" or (row["action"] == "convert" and row.get("query_id"))
        return "orphan" if is_orphan else "kept" if in_session else "outside_session"
    search = row["query_row"]["search"]
    if row["action"] == "click":
        end_times = [other["timestamp"] for other in later_rows if other["action"] in ("query", "click", "exit")]
        row["dwell"] = row.get("dwell_s")
        if row["dwell"] is None and end_times:
            row["dwell"] = (end_times[0] - row["timestamp"]).total_seconds()
        row["satisfied"] = row["dwell"] is None or row["dwell"] >= 30
        search["clicks"].append(row)
    elif row["action"] == "convert":
        search["conversions"] += 1
        if search["clicks"]:
            search["clicks"][-1]["satisfied"] = True
    return "kept"


def _summarize_search(search):
    satisfied = sum(row["satisfied"] for row in search["clicks"])
    failed = not satisfied and not search["conversions"]
    return search["user"], search["time"], search["query"], len(search["clicks"]), satisfied, failed
