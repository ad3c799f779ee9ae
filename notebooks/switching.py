# Databricks notebook source
# MAGIC %md
# MAGIC # Switching
# MAGIC
# MAGIC Who leaves for another engine, or for the site's equivalent such as a support form, and does it help them? The
# MAGIC log needs `switch` events or an `engine` column.
# MAGIC
# MAGIC Set `out` to an output that has been sessionized. An empty output is filled with a simulated log, and then
# MAGIC **every figure here is simulated.**

# COMMAND ----------

import pandas as pd

import satisfaction_spark as satisfaction
from satisfaction_spark.stages.example import fill_if_empty
from satisfaction_spark.stages.switching import switching

dbutils.widgets.text("out", "table:satisfaction_example", "Output: table:CATALOG.SCHEMA or a directory")
dbutils.widgets.text("users", "3000", "Simulated users, if there is no log")
dbutils.widgets.text("config", "", "Settings file, if any")
out, users = dbutils.widgets.get("out"), int(dbutils.widgets.get("users"))
settings = satisfaction.load_settings(dbutils.widgets.get("config") or None)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Switch rate
# MAGIC
# MAGIC The share of sessions with a switch, with a 95% interval that counts each user as one unit.

# COMMAND ----------

with satisfaction.open_job(out, settings, "switching") as job:
    fill_if_empty(job, users)
    described = switching(job)
assert "switches" in described, "The log has no switches. Log `switch` events, or the column `engine`."
shares = {name: pd.DataFrame(part).T for name, part in described["switches"].items()}
display(shares["sessions"].reset_index())

# COMMAND ----------

# MAGIC %md
# MAGIC ## The query after a switch
# MAGIC
# MAGIC A repeated query suggests that the user was dissatisfied with the results, not with the wording.

# COMMAND ----------

display(shares["query_change"].plot.barh(y="estimate", title="Query after a switch", legend=False).figure)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Success after a switch
# MAGIC
# MAGIC `failed_before` is the share of switches that follow a failed search, and `paid_off` the share of those after
# MAGIC which the user succeeded. The table below the chart has one row per switch.

# COMMAND ----------

display(shares["outcome"].plot.barh(y="estimate", title="Around a switch", legend=False).figure)
display(job.out.read("switches"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Across devices
# MAGIC
# MAGIC With `account_id` and `device`, each row is a session and the one that continued it on another device. To
# MAGIC predict a switch before it happens, train `next_switch` in the notebook `models`.

# COMMAND ----------

display(job.out.read("device_pairs"))
