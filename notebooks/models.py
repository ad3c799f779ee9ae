# Databricks notebook source
# MAGIC %md
# MAGIC # Train and compare models
# MAGIC
# MAGIC Each task becomes a run in MLflow and a version of a registered model. `search_failure` and `switch` learn from
# MAGIC the log alone. Others, such as `query_satisfaction`, need `labels`: a file or table of `task`, `user_id`,
# MAGIC `timestamp` and `label`. A simulated log has its own, in the table `labels` under `out`.
# MAGIC
# MAGIC Set `out` to an output that has been sessionized. An empty output is filled with a simulated log, and then
# MAGIC **every figure here is simulated.**

# COMMAND ----------

import pandas as pd

import satisfaction_spark as satisfaction
from satisfaction_spark.stages.example import fill_if_empty
from satisfaction_spark.stages.score import score
from satisfaction_spark.stages.summary import show_models, show_runs
from satisfaction_spark.stages.train import train

dbutils.widgets.text("tasks", "search_failure,switch", "Tasks")
dbutils.widgets.text("labels", "", "Labels: a path or table:NAME")
dbutils.widgets.text("out", "table:satisfaction_example", "Output: table:CATALOG.SCHEMA or a directory")
dbutils.widgets.text("users", "3000", "Simulated users, if there is no log")
dbutils.widgets.text("config", "", "Settings file, if any")
out, users = dbutils.widgets.get("out"), int(dbutils.widgets.get("users"))
settings = satisfaction.load_settings(dbutils.widgets.get("config") or None)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Train
# MAGIC
# MAGIC A new version becomes `champion` only if it is no worse than the current champion on the same held-out rows.

# COMMAND ----------

with satisfaction.open_job(out, settings, "train") as job:
    fill_if_empty(job, users)
    tasks = dbutils.widgets.get("tasks").replace(",", " ").split()
    trained = train(job, dbutils.widgets.get("labels") or None, tasks, must_train=True)
    show_models(job.progress, trained)
    show_runs(job)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Against the baselines
# MAGIC
# MAGIC A model is useful only if it outperforms a simple baseline. The chart shows held-out AUC, where 0.5 is chance,
# MAGIC or R² for a graded task. If the model does not outperform its best baseline, that baseline is published instead.

# COMMAND ----------

for task, found in trained.items():
    systems = pd.DataFrame({"model": found, **found["baselines"]}).T
    display(systems.plot.barh(y="value", title=task, legend=False).figure)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Feature importance
# MAGIC
# MAGIC If one feature has nearly all the importance, check that it does not leak the label.

# COMMAND ----------

for task, found in trained.items():
    shares = pd.Series(found["importances"]).to_frame("share")
    display(shares[::-1].plot.barh(title=f"{task}: share of the weight", legend=False).figure)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Compare versions
# MAGIC
# MAGIC Change the settings and run this notebook again: each training adds a row for each task.

# COMMAND ----------

tracker = job.parent.tracker
runs = tracker.client.search_runs([tracker.experiment_id], "tags.task LIKE '%'")
history = pd.DataFrame(run.data.tags | run.data.params | run.data.metrics for run in runs)
display(history.filter(["task", "model_version", "promoted", "label_source", "trees", "auc", "baseline_auc", "r2"]))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Score
# MAGIC
# MAGIC Every search or session gets a score from its task's champion.

# COMMAND ----------

with satisfaction.open_job(out, settings, "score") as job:
    for task in score(job, list(trained)):
        display(job.out.read(f"scores/{task}"))
