"""Defines and parses the options that several commands share."""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Annotated

import typer

from satisfaction_spark.core import discovery
from satisfaction_spark.core.errors import UserError, suggest_name

_create_date_option = partial(typer.Option, formats=["%Y-%m-%d"], metavar="DATE")

Out = Annotated[str, typer.Option(help="A directory that Spark can write, or table:CATALOG.SCHEMA.")]
Config = Annotated[str | None, typer.Option(help="A YAML file of settings.")]
Inputs = Annotated[list[str], typer.Option("--input", help="A file, directory, glob or table:NAME. Repeatable.")]
LogFormat = Annotated[
    str | None, typer.Option("--format", help="native, ubi, ga4 or aol; or a file type, such as tsv.")
]
FirstDate = Annotated[datetime | None, _create_date_option("--from", help="Rebuild only from this date.")]
LastDate = Annotated[datetime | None, _create_date_option("--to", help="The last date to rebuild.")]
Replace = Annotated[bool, typer.Option("--replace", help="Allow stored dates to be removed or to shrink.")]
Labels = Annotated[str | None, typer.Option(help="A file with the columns task, user_id, timestamp and label.")]
Tasks = Annotated[str | None, typer.Option(help="Task names, separated by commas.")]
DateRange = Annotated[str | None, typer.Option(metavar="DATE..DATE", help="A first and a last date, or one date.")]
Group = Annotated[int | None, typer.Option(min=1, help="A group, by its rank on the fix list.")]
Users = Annotated[list[str] | None, typer.Option("--user", metavar="ID", help="A user_id. May be repeated.")]
Accounts = Annotated[list[str] | None, typer.Option("--account", metavar="ID", help="An account_id. May be repeated.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


def parse_tasks(text: str | None) -> list[str] | None:
    task_names = discovery.list_modules("satisfaction_spark.learning.tasks.declarations")
    names = list(dict.fromkeys(name.strip().lower() for name in (text or "").split(",") if name.strip()))
    for name in set(names) - set(task_names):
        raise UserError(f"There is no task named '{name}'. {suggest_name(name, task_names)}")
    return names or None


def parse_date_bounds(first_date: datetime | None, last_date: datetime | None) -> tuple[date, date] | None:
    if first_date and last_date and first_date <= last_date:
        return first_date.date(), last_date.date()
    if first_date or last_date:
        raise UserError("Specify both --from and --to, the earlier date first. For one day, use the same date twice.")
    return None


def parse_date_range(text: str | None) -> tuple[date, date] | None:
    if text is None:
        return None
    with suppress(ValueError):
        dates = [date.fromisoformat(part.strip()) for part in re.split(r"\.\.|[:,]", text)]
        if len(dates) <= 2 and dates[0] <= dates[-1]:
            return dates[0], dates[-1]
    raise UserError(f"'{text}' is not a range of dates. Write it as 2026-01-05..2026-01-11, the earlier date first.")


def parse_value_pair(text: str | None) -> tuple[str, str] | None:
    if text is None:
        return None
    values = [value.strip() for value in text.split(",")]
    if len(values) != 2 or values[0] == values[1]:
        raise UserError(f"--values {text} is not two different values. Write it as --values control,treatment.")
    return values[0], values[1]
