# The settings of both jobs in databricks.yml. Add the mapping of your log here: see docs/your-log.md.
input:
  format: native
  time_zone: UTC
# With --out table:CATALOG.SCHEMA, models are registered in that schema. Otherwise set the schema:
# tracking:
#   model_prefix: main.satisfaction.
