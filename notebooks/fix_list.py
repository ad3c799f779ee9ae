# Databricks notebook source
# MAGIC %md
# MAGIC # The fix list
# MAGIC
# MAGIC This notebook finds the groups of searches that fail more often than the rest, and ranks them by excess
# MAGIC failures.
# MAGIC
# MAGIC Set `out` to an output that has been sessionized. An empty output is filled with a simulated log, and then
# MAGIC **every figure here is simulated.**

# COMMAND ----------

import pandas as pd
from matplotlib import pyplot

import satisfaction_spark as satisfaction
from satisfaction_spark.stages.example import fill_if_empty
from satisfaction_spark.stages.mine import mine

dbutils.widgets.text("out", "table:satisfaction_example", "Output: table:CATALOG.SCHEMA or a directory")
dbutils.widgets.text("users", "3000", "Simulated users, if there is no log")
dbutils.widgets.text("config", "", "Settings file, if any")
out, users = dbutils.widgets.get("out"), int(dbutils.widgets.get("users"))
settings = satisfaction.load_settings(dbutils.widgets.get("config") or None)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Mine the groups
# MAGIC
# MAGIC A group is up to four conditions on a search's attributes and words. It is listed only for failures that the
# MAGIC other groups do not explain. `ci_low` and `ci_high` are the 95% confidence interval of its failure rate, with
# MAGIC the user as the unit.

# COMMAND ----------

with satisfaction.open_job(out, settings, "mine") as job:
    fill_if_empty(job, users)
    groups = mine(job).to_pandas()
groups.index = groups["conditions"].map(" & ".join)
display(job.out.read("groups").drop("trend").orderBy("rank"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Excess failures
# MAGIC
# MAGIC Excess failures are the group's failures minus those expected at the failure rate of all searches.

# COMMAND ----------

figure, axes = pyplot.subplots(layout="constrained")
axes.barh(groups.index[::-1], groups["excess_failures"][::-1])
axes.set_title("Excess failures")
display(figure)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Daily trends
# MAGIC
# MAGIC A step change in a group's failures suggests a release as the cause. A flat line suggests a persistent problem.

# COMMAND ----------

for name, trend in groups["trend"].head(3).items():
    display(pd.DataFrame(list(trend)).plot(x="date", y=["searches", "failures"], title=name, rot=30).figure)
