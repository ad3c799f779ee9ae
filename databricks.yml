# A daily job and a weekly training job, from the wheel. See docs/databricks.md.
bundle:
  name: satisfaction

variables:
  input:
    description: The log, as table:CATALOG.SCHEMA.TABLE or a path such as /Volumes/CATALOG/SCHEMA/VOLUME/events.
  out:
    description: Where tables and models go, as table:CATALOG.SCHEMA.
  labels:
    description: A label file or table, if there is one.
    default: ""
  node_type:
    description: A machine with 8 GB for each core. This one is on AWS; on Azure, try Standard_E4ds_v5.
    default: r6id.xlarge

artifacts:
  wheel:
    type: whl
    path: .
    build: python3 -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    daily:
      name: satisfaction daily
      description: The nightly run. Rebuilds the latest dates, and brings every table and the report up to date.
      schedule: {quartz_cron_expression: "0 0 3 * * ?", timezone_id: UTC}
      max_concurrent_runs: 1
      parameters:
        - {name: before, default: "{{job.start_time.iso_date}}"}
        # Yesterday, the two days for which events may be late, and one earlier day whose sessions they can extend.
        - {name: days, default: "4"}
      job_clusters: &clusters
        - job_cluster_key: main
          new_cluster:
            spark_version: 17.3.x-scala2.13
            node_type_id: ${var.node_type}
            # Dedicated compute: serverless lacks reliable caching and part of MLlib.
            data_security_mode: SINGLE_USER
            autoscale: {min_workers: 1, max_workers: 4}
      tasks:
        - task_key: daily
          job_cluster_key: main
          libraries: &libraries
            - whl: ./dist/*.whl
          python_wheel_task:
            package_name: satisfaction_spark
            entry_point: daily
            # Job parameters are appended to named_parameters, which adds --before and --days.
            named_parameters:
              input: ${var.input}
              out: ${var.out}
              labels: ${var.labels}
              config: ${workspace.file_path}/conf/databricks.yaml

    weekly:
      name: satisfaction weekly training
      description: Trains each task, and promotes a version that is no worse. The next daily run scores with it.
      # Scheduled 12 hours after the daily job, because a catalog output has no lease to prevent concurrent runs.
      schedule: {quartz_cron_expression: "0 0 15 ? * SUN", timezone_id: UTC}
      max_concurrent_runs: 1
      job_clusters: *clusters
      tasks:
        - task_key: train
          job_cluster_key: main
          libraries: *libraries
          python_wheel_task:
            package_name: satisfaction_spark
            entry_point: satisfaction
            parameters:
              - train
              - --out=${var.out}
              - --labels=${var.labels}
              - --config=${workspace.file_path}/conf/databricks.yaml

targets:
  dev:
    default: true
    mode: development
  prod:
    mode: production
    workspace:
      root_path: /Workspace/Users/${workspace.current_user.userName}/.bundle/${bundle.name}/${bundle.target}
