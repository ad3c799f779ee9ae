# Databricks notebook source
# MAGIC %md
# MAGIC # Bring your own log
# MAGIC
# MAGIC A log needs three columns: `user_id`, `timestamp` and `action`, with a `query` on each search. Set `input` to a
# MAGIC path, such as `/Volumes/main/search/logs`, or to `table:CATALOG.SCHEMA.TABLE`. If `input` is empty, **a log is
# MAGIC simulated.**
# MAGIC
# MAGIC If your columns have other names, run this anyway: the error message suggests a mapping. Save that as a YAML
# MAGIC file, correct it, and name the file in `config`. For a UBI, GA4 or AOL log, the file needs only
# MAGIC `input: {format: ubi}` or the like.

# COMMAND ----------

import pandas as pd

import satisfaction_spark as satisfaction
from satisfaction_spark.stages.example import example_log
from satisfaction_spark.stages.sessionize import sessionize
from satisfaction_spark.stages.summary import show_audit

dbutils.widgets.text("input", "", "Log: a path or table:NAME")
dbutils.widgets.text("out", "table:satisfaction_example", "Output: table:CATALOG.SCHEMA or a directory")
dbutils.widgets.text("users", "3000", "Simulated users, if there is no log")
dbutils.widgets.text("config", "", "Settings file, if any")
out, users = dbutils.widgets.get("out"), int(dbutils.widgets.get("users"))
settings = satisfaction.load_settings(dbutils.widgets.get("config") or None)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Sessionize it
# MAGIC
# MAGIC This replaces `searches`, `sessions`, `clicks` and `rejects` under `out`. The other notebooks read them there.

# COMMAND ----------

with satisfaction.open_job(out, settings, "sessionize") as job:
    audit = sessionize(job, [dbutils.widgets.get("input") or example_log(job, users)])
    show_audit(job.progress, audit)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Row counts by status
# MAGIC
# MAGIC Each input row has exactly one status. A high `orphan` count means that clicks do not match any search: check
# MAGIC `user_id` and `query_id`.

# COMMAND ----------

fates = pd.Series(audit)[["kept", "rejected", "duplicate", "bot", "orphan", "outside_session"]].to_frame("rows")
display(fates.plot.barh(title="Input rows", legend=False).figure)
display(job.out.read("rejects"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Missing signals
# MAGIC
# MAGIC Values that depend on a missing signal are null, never zero. Each line names a missing signal and what cannot be
# MAGIC computed without it.

# COMMAND ----------

print(pd.Series(audit["missing_signals"] or {"none": "The log has every signal."}).to_string())

# COMMAND ----------

# MAGIC %md
# MAGIC ## Check the result
# MAGIC
# MAGIC A day that is missing or doubled here indicates an error in the log or its time zone. Then read a few searches
# MAGIC that you know.

# COMMAND ----------

daily = job.out.read("sessions").groupBy("date").count().orderBy("date").toPandas()
display(daily.plot(x="date", y="count", title="Sessions by day", legend=False, rot=30).figure)
display(job.out.read("searches").select("timestamp", "query", "result_count", "clicks", "sat_clicks", "failed"))
