# Databricks notebook source
# MAGIC %md
# MAGIC # Where does search fail?
# MAGIC
# MAGIC This notebook simulates a shop's search log with three injected faults, and detects them. **Every figure here is
# MAGIC simulated.** To use your own log, replace `events` with any DataFrame that has `user_id`, `timestamp`, `action`
# MAGIC and `query`.
# MAGIC
# MAGIC It needs dedicated compute, with the `satisfaction-spark` wheel installed. Next, open `your_log`.

# COMMAND ----------

import satisfaction_spark as satisfaction

dbutils.widgets.text("users", "3000", "Simulated users")
events = satisfaction.simulate(spark, users=int(dbutils.widgets.get("users")))["events"]
display(events)

# COMMAND ----------

# MAGIC %md
# MAGIC ## From events to searches
# MAGIC
# MAGIC `sessionize` merges keystrokes and page turns into their search, computes each click's dwell time, and removes
# MAGIC duplicates and bots.

# COMMAND ----------

searches = satisfaction.sessionize(events).searches
display(searches.select("timestamp", "query", "clicks", "sat_clicks", "failed", "device", "market"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## How often it fails
# MAGIC
# MAGIC The intervals treat each user as one unit.

# COMMAND ----------

rates = satisfaction.metrics(searches)
display(rates.where("dimension = 'overall'"))
daily = rates.where("dimension = 'date' AND metric = 'failure_rate'").orderBy("value").toPandas()
display(daily.plot(x="value", y=["estimate", "ci_low", "ci_high"], title="Failure rate (simulated)", xlabel="").figure)

# COMMAND ----------

# MAGIC %md
# MAGIC ## What to fix first
# MAGIC
# MAGIC Groups are ranked by `excess_failures`: their failures minus those expected at the failure rate of all searches.

# COMMAND ----------

display(satisfaction.mine(searches).select("rank", "conditions", "failure_rate", "excess_failures", "examples"))
