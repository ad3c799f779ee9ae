"""Tests the packing of events that are sent to a served model."""

import pandas as pd
import pytest

from satisfaction_spark import UserError
from satisfaction_spark.core.settings import Settings
from satisfaction_spark.ingest.request_events import pack_request_events
from satisfaction_spark.ingest.schema import ATTRIBUTE_SEPARATOR


def pack_rows(rows, position_bases=None, **input_settings):
    events = pd.DataFrame([{"user_id": "u", "timestamp": 1_700_000_000, "action": "query", **row} for row in rows])
    return pack_request_events(events, Settings(input=input_settings), position_bases or {})


def test_json_may_mix_types_in_a_column():
    first_row = {"user_id": 7, "timestamp": "2023-11-14T23:13:20+01:00", "result_ids": [1, 2], "result_count": "1,200"}
    rows, _ = pack_rows([first_row, {"user_id": " 007 ", "result_ids": "a|b", "result_count": -1}])
    assert rows.select("user_id", "time_us", "result_ids", "result_count").rows() == [
        ("7", 17 * 10**14, ["1", "2"], 1_200),
        ("007", 17 * 10**14, ["a", "b"], None),
    ]


def test_attributes_get_the_names_and_the_text_that_spark_gives_them():
    values = {"pageType": " a ", "context": {"os": "ios"}, "clicks": 2.0, "tags": ["x"], "new": True}
    rows, names = pack_rows([values, {}])
    assert dict(zip(names, rows["attributes"][0].split(ATTRIBUTE_SEPARATOR), strict=True)) == {
        "context_os": "ios",
        "input_clicks": "2",
        "new": "true",
        "pagetype": "a",
        "tags": '["x"]',
    }
    assert rows["attributes"][1].strip(ATTRIBUTE_SEPARATOR) == ""


def test_each_application_has_its_own_position_base():
    positions = [("app", 2), ("web", 2), ("new", 2), ("newer", 0)]
    clicks = [{"action": "Tap", "application": name, "position": position} for name, position in positions]
    rows, _ = pack_rows(clicks, {"app": 0, "web": 1}, actions={"TAP": "click"})
    assert rows.select("action", "position").rows() == [("click", 3), ("click", 2), ("click", 2), ("click", 1)]
    assert pack_rows(clicks, {"app": 0}, position_base=1)[0]["position"].to_list() == [2, 2, 2, 0]


@pytest.mark.parametrize(
    ("row", "message"), [({"user_id": "null"}, "placeholder user_id"), ({"userId": "v"}, "both be named")]
)
def test_invalid_events_raise_user_error(row, message):
    with pytest.raises(UserError, match=message):
        pack_rows([row])
