"""Writes the pages that are generated from the code: `features.md` and `settings.md`. Run by `make reference`."""

import json
from pathlib import Path

from satisfaction_spark.core import discovery
from satisfaction_spark.core.settings import DEFAULT_SETTINGS
from satisfaction_spark.learning import encoders
from satisfaction_spark.learning.features import families
from satisfaction_spark.learning.features.extraction import get_family
from satisfaction_spark.learning.tasks.task import get_task, list_tasks

GENERATED_NOTICE = "Generated from the code by `make reference`."


def format_table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_family(name, description, moment, rows):
    moment_name = moment.name.lower().replace("_", " ")
    return [f"## {name}", f"{description} Known from: {moment_name}.", format_table(["Feature", "Meaning"], rows)]


def build_features_page():
    task_rows = [
        [f"`{name}`", ", ".join(f"[{family}](#{family})" for family in get_task(name).families)]
        for name in list_tasks()
    ]
    blocks = [
        "# Features",
        f"{GENERATED_NOTICE} A click also has the features of its search, and a session those of its last search. "
        "A fitted family is learned out of fold. `training.families` replaces a task's defaults, with families that "
        "are known by its moment.",
        format_table(["Task", "Default families"], task_rows),
    ]
    for name in discovery.list_modules(families.__name__):
        family = get_family(name)
        rows = [[f"`{feature.name}`", feature.doc] for feature in family.features]
        blocks += format_family(name, family.doc, family.available_at, rows)
    for name in encoders.list_encoders():
        encoder = encoders.get_encoder(name)
        rows = [[f"`{feature}`", meaning] for feature, meaning in encoder.features.items()]
        blocks += format_family(name, f"{encoder.doc} Fitted.", encoder.available_at, rows)
    return blocks


def build_settings_page():
    blocks = [
        "# Settings",
        f"{GENERATED_NOTICE} Put any of these in a YAML file, under its section, and pass it with `--config`.",
    ]
    for name, section in DEFAULT_SETTINGS:
        rows = [
            [f"`{key}`", f"`{json.dumps(getattr(section, key))}`", " ".join(field.description.split())]
            for key, field in type(section).model_fields.items()
        ]
        blocks += [f"## {name}", format_table(["Key", "Default", "Meaning"], rows)]
    return blocks


def build_pages():
    blocks_by_file = {"features.md": build_features_page(), "settings.md": build_settings_page()}
    return {Path(__file__).with_name(name): "\n\n".join(blocks) + "\n" for name, blocks in blocks_by_file.items()}


if __name__ == "__main__":
    for path, text in build_pages().items():
        path.write_text(text, encoding="utf-8")
