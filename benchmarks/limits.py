"""Runs reference jobs that give lower bounds on the time of sessionizing a log from make_log.py.

Usage: limits.py duckdb LOG OUT   the textbook job's searches and sessions, in a single-node engine
       limits.py bare LOG OUT     Spark's startup, scan, shuffle by user and write, with no computation
"""

import sys
from pathlib import Path

from make_log import ATTRIBUTES

SEARCHES_SQL = """
with gaps as (
    select *, action = 'query' as is_query,
        coalesce(epoch(timestamp) - epoch(lag(timestamp) over by_user) > 1800, true) as starts_session,
        epoch(lead(timestamp) over by_user) - epoch(timestamp) as until_next
    from events window by_user as (partition by user_id order by timestamp)
), numbered as (
    select *, if(until_next <= 1800, until_next, null) as dwell_s,
        count_if(starts_session) over by_user :: bigint as session, count_if(is_query) over by_user :: bigint as search
    from gaps window by_user as (partition by user_id order by timestamp)
), clicked as (
    select user_id, session, search, count(*) as clicks, count_if(coalesce(dwell_s, 30) >= 30) :: bigint as sat_clicks,
        min(position) as best_position, max(dwell_s) as max_dwell_s
    from numbered where not is_query group by all
)
select user_id, session, search, timestamp, query, result_count, {attributes}, best_position, max_dwell_s,
    coalesce(clicks, 0) as clicks, coalesce(sat_clicks, 0) as sat_clicks, coalesce(sat_clicks, 0) = 0 as failed,
    len(list_intersect(split(query, ' '), split(lag(query) over in_session, ' ')))
        / len(list_distinct(split(query, ' ') || split(lag(query) over in_session, ' '))) as overlap,
    levenshtein(query, lag(query) over in_session) as edit_distance,
    sum(coalesce(clicks, 0)) over in_session :: bigint as clicks_so_far
from numbered left join clicked using (user_id, session, search) where is_query
window in_session as (partition by user_id, session order by search)
"""
SESSION_AGGREGATES = (
    "user_id, session, min(timestamp), count(*), sum(clicks), sum(sat_clicks), avg(overlap), max(max_dwell_s)"
)


def run_duckdb(log: str, output: str) -> None:
    import duckdb

    files = {name: Path(output, name, "all.parquet") for name in ("searches", "sessions")}
    for file in files.values():
        file.parent.mkdir(parents=True)
    duckdb.read_parquet(f"{log}/*.parquet").create_view("events")
    attributes = ", ".join(f'"{name}"' for name in ATTRIBUTES)
    duckdb.sql(SEARCHES_SQL.format(attributes=attributes)).to_parquet(str(files["searches"]))
    duckdb.read_parquet(str(files["searches"])).aggregate(SESSION_AGGREGATES).to_parquet(str(files["sessions"]))


def run_bare_shuffle(log: str, output: str) -> None:
    from satisfaction_spark.spark.session import get_spark

    get_spark().read.parquet(log).repartition("user_id").write.parquet(output)


if __name__ == "__main__":
    {"duckdb": run_duckdb, "bare": run_bare_shuffle}[sys.argv[1]](*sys.argv[2:])
