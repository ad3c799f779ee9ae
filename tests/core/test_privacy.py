"""Tests of personal data detection, product code extraction and person identification."""

import polars as pl
import pytest

from satisfaction_spark.core.privacy import (
    PERSON,
    add_linked_person,
    add_person,
    extract_code,
    is_personal,
    is_valid_ean13,
)


@pytest.mark.parametrize(
    "text",
    [
        "a.b@c.org refund",
        "ｊｏ＠ｘ．ｊｐ",
        "jo%40x.com",
        "+44 (20) 7946-0958",
        "555.867.5309",
        "4111 1111 1111 1111",
        "电话13800138000",
    ],
)
def test_email_phone_and_card_numbers_are_personal(text):
    assert pl.select(is_personal(pl.lit(text))).item()


@pytest.mark.parametrize("text", ["iphone 15 128gb", "rug 160x230", "2024-03-01", "@home decor", "rtx 4090"])
def test_product_names_and_dates_are_not_personal(text):
    assert not pl.select(is_personal(pl.lit(text))).item()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("isbn 9780141439518", "9780141439518"),
        ("978-0-14-143951-8 paperback", "9780141439518"),
        ("isbn-13 9780141439518 2nd edition", "9780141439518"),
        ("5 901234 123457", "5901234123457"),
        ("2024-03-01 sku ab7654321", "7654321"),
        ("9780141439518 call 555 867 5309", None),
        ("9780141439518 5558675309", None),
        ("9780141439518@example.com", None),
        ("9780141439518 jo@example.com", None),
        ("sofa", None),
    ],
)
def test_code_is_extracted_only_if_remaining_text_is_not_personal(text, expected):
    assert pl.DataFrame({"text": [text]}).select(extract_code(pl.col("text"))).item() == expected


def test_ean13_needs_thirteen_digits_and_a_correct_check_digit():
    digits = pl.DataFrame({"code": ["9780141439518", "4006381333931", "9780141439519", "97801414395180", "0000000"]})
    assert digits.select(valid=is_valid_ean13(pl.col("code")))["valid"].to_list() == [True, True, False, False, False]


def test_add_person_assigns_one_id_per_person():
    searches = pl.DataFrame(
        [
            ("phone", "ann", "ann"),
            ("laptop", "ann", "ann"),
            ("laptop", None, "ann"),
            ("ann", None, "a user_id that equals an account_id"),
            ("visitor", None, "visitor"),
            ("kiosk", "bob", "bob"),
            ("kiosk", "cy", "cy"),
            ("kiosk", None, None),
        ],
        schema=["user_id", "account_id", "expected"],
        orient="row",
    )
    rows = add_person(searches)
    assert rows[PERSON].n_unique() == rows.n_unique([PERSON, "expected"]) == 6
    assert rows[PERSON].is_null().to_list() == rows["expected"].is_null().to_list()
    is_anonymous = pl.col("account_id").is_null()
    links = searches.lazy().filter(~is_anonymous).drop("expected")
    assert add_linked_person(searches.lazy().filter(is_anonymous), links).collect().equals(rows.filter(is_anonymous))
