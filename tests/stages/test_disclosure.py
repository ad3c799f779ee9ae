"""Tests the disclosure rule end to end, on one log that contains every case."""

import json

import polars as pl
import pytest

from satisfaction_spark import Settings, open_job
from satisfaction_spark.stages import export, metrics, mine, performance, report, rescue, sessionize
from tests.support import build_click, build_query, read_table, write_events

ISBN_QUERY, SKU_QUERY = "isbn 978-0-14-143951-8", "part 7654321"
PRIVATE_TEXTS = [
    "oneaccount",
    "loggedout",
    "kowalczyk",
    "9781861972712",
    "4006381333931",
    "5550001",
    "8675309",
    "example.com",
    "secretteam",
]


def build_failed_search(user, text, seconds=0, **values):
    return build_query(seconds, text, user=user, result_count=0, **values)


def build_events():
    events = []
    for index in range(300):
        user, text = f"buyer{index}", ["white sofa", "garden lamp", "oak desk"][index % 3]
        events += [
            build_query(0, text, user=user, result_count=9, result_ids=["p1"], overall="web", grade="a"),
            build_click(5, user=user, dwell_s=60.0),
        ]
    for index in range(40):
        events += [
            build_failed_search(f"reader{index}", ISBN_QUERY, overall="app"),
            build_failed_search(f"mechanic{index}", SKU_QUERY),
            build_failed_search(f"caller{index}", "5550001"),  # Neither in the catalogue nor an EAN-13.
            build_failed_search(f"writer{index}", "jo@example.com"),
            build_failed_search(f"mixer{index}", "9780141439518 call 8675309"),
        ]
    for index in range(19):
        events.append(build_failed_search(f"few{index}", "9781861972712"))
    for index in range(25):
        user = f"browser{index}"
        events += [
            build_failed_search(user, "oneaccount", account_id="ann", team="secretteam", overall="secretteam"),
            build_failed_search(user, "loggedout sofa", 10_000, team="secretteam"),
            build_failed_search(user, "4006381333931", 20_000),
        ]
    for index in range(3):
        events += [
            build_failed_search(f"patient{index}", "dr kowalczik"),
            build_failed_search(f"typist{index}", "whtie lamp"),
            build_failed_search(f"shopper{index}", "blue ottomna"),
            build_failed_search(f"student{index}", "9780141439518 papreback"),
        ]
    for index, text in enumerate(["kowalczyk divorce", "ottoman", "paperback"]):
        events += [
            build_query(0, text, user=f"only{index}", result_count=9),
            build_click(5, user=f"only{index}", dwell_s=60.0),
        ]
    return events


@pytest.fixture(scope="module")
def output_directory(spark, tracking_settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("disclosure")
    (directory / "catalogue.csv").write_text("result_id,title\n7654321,Ottoman paperback\n")
    judgments = [f"{text},p1,1" for text in (ISBN_QUERY, "oneaccount", "5550001", "oak desk")]
    (directory / "judgments.csv").write_text("\n".join(["query,result_id,grade", *judgments]))
    relevance = {"documents": str(directory / "catalogue.csv"), "judgments": str(directory / "judgments.csv")}
    settings = Settings(tracking=tracking_settings, relevance=relevance)
    with open_job(str(directory / "out"), settings, quiet=True) as job:
        sessionize.sessionize(job, [str(write_events(directory / "events.parquet", build_events()))])
        for stage in (metrics.metrics, mine.mine, rescue.rescue, performance.performance, report.report):
            stage(job)
        for target in ("quepid", "synonyms"):
            export.export(job, target)
    return directory / "out"


def test_no_private_text_appears_in_reports_documents_or_exports(output_directory):
    paths = [output_directory / "report.html", *output_directory.glob("*.json"), *output_directory.glob("export/*")]
    contents = [path.read_text() for path in paths]
    contents += [json.dumps(read_table(output_directory, name).rows(), default=str) for name in ("groups", "metrics")]
    assert [text for text in PRIVATE_TEXTS if any(text in content for content in contents)] == []


def test_product_codes_are_disclosed(output_directory):
    exported_queries = pl.read_csv(output_directory / "export/quepid.csv")["query"]
    examples = read_table(output_directory, "groups")["examples"].explode(empty_as_null=False)
    assert {ISBN_QUERY, SKU_QUERY} <= set(exported_queries) & set(examples)
    worst_ranked = json.loads((output_directory / "performance.json").read_text())["worst_ranked"]
    assert [row["normalized_query"] for row in worst_ranked] == [ISBN_QUERY, "oak desk"]
    assert ISBN_QUERY in (output_directory / "report.html").read_text()


def test_new_terms_of_a_rewrite_come_from_three_people_or_the_catalogue(output_directory):
    rescues = read_table(output_directory, "rescues").filter(kind="spelling")
    assert dict(rescues.select("rewrite", "is_showable").rows()) == {
        "white lamp": True,
        "blue ottoman": True,
        "9780141439518 paperback": True,
        "dr kowalczyk": False,
    }


def test_an_attribute_named_overall_is_an_ordinary_attribute(output_directory):
    rows = read_table(output_directory, "metrics").filter(pl.col("dimension") != "date", metric="failure_rate")
    assert sorted(rows.select("dimension", "value", "n", "users").rows()) == [
        ("attribute.overall", "app", 40, 40),
        ("attribute.overall", "web", 300, 300),
        ("grade", "a", 300, 300),
        ("overall", "", 300 + 200 + 19 + 75 + 12 + 3, 300 + 200 + 19 + 25 + 12 + 3),
    ]
