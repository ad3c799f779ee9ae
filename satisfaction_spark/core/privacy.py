"""Privacy rules for published text: it must contain no personal data and come from `min_users` distinct people."""

import polars as pl

PERSON = "_person"  # A hash that identifies the person who made a search: see `build_person`.

_EMAIL = r"[^\s@]+\s?(?:@|%40|\[at\]|\(at\))\s?[^\s@]+\.[^\s@]{2,}|\w@\w"
# Seven digits or more, however they are grouped, covers phone and card numbers in every country.
_LONG_NUMBER = r"\d(?:[\s.()/\p{Pd}]{0,3}\d){6,}"
_UNSPACED_NUMBER = r"\d(?:[./\p{Pd}]?\d){6,}"  # Separates a code from an adjacent number, as in `isbn-13 978...`.
_DATE = r"\b(?:19|20)\d\d-[01]\d-[0-3]\d\b"


def _mask_dates(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(_DATE, "date")


def is_personal(text: pl.Expr) -> pl.Expr:
    """Return whether `text` may contain an email address, a phone number or a card number."""
    needs_check = text.str.contains(r"[^A-Za-z ]")  # Most text has only letters and skips the expensive checks.
    nfkc_text = pl.when(needs_check).then(text).str.normalize("NFKC")
    return needs_check & (nfkc_text.str.contains(_EMAIL) | _mask_dates(nfkc_text).str.contains(_LONG_NUMBER))


def is_showable(text: pl.Expr, person_count: pl.Expr, min_users: int) -> pl.Expr:
    """Return whether `text` has `min_users` people and is not personal. Product codes get no exception."""
    return (person_count >= min_users) & ~is_personal(text)


def build_person(has_accounts: bool) -> pl.Expr:
    """Return `PERSON`, over a frame that has all rows of its users.

    A search belongs to its `account_id`, else to the account that its `user_id` has on other searches, else to its
    `user_id`. If that `user_id` has several accounts, the person is ambiguous and `PERSON` is null.
    """
    person = pl.col("user_id").hash(seed=0)
    if has_accounts:
        account = pl.when(pl.col("account_id").is_not_null()).then(pl.col("account_id").hash(seed=1))
        min_hash, max_hash = account.min().over("user_id"), account.max().over("user_id")
        inferred_person = pl.when(min_hash.is_null()).then(person).when(min_hash == max_hash).then(min_hash)
        person = pl.coalesce(account, inferred_person)
    return person.reinterpret(signed=True).alias(PERSON)


def add_person(searches: pl.DataFrame) -> pl.DataFrame:
    """Add `PERSON`, unless it is present."""
    if PERSON in searches.columns:
        return searches
    return searches.with_columns(build_person("account_id" in searches and searches["account_id"].count() > 0))


def add_linked_person(searches: pl.LazyFrame, links: pl.LazyFrame) -> pl.LazyFrame:
    """Add `PERSON`, given also the pairs of `user_id` and `account_id` from outside `searches`."""
    rows = pl.concat([searches.with_columns(_is_search=True), links], how="diagonal")
    return rows.with_columns(build_person(has_accounts=True)).filter("_is_search").drop("_is_search")


def count_people() -> pl.Expr:
    """Count the distinct non-null values of `PERSON`, with a minimum of 1."""
    return pl.col(PERSON).drop_nulls().n_unique().clip(lower_bound=1)


def sample_people(limit: int) -> pl.Expr:
    """Select up to `limit` distinct values of `PERSON`. Their union over partitions reaches `limit` if the log does."""
    return pl.col(PERSON).drop_nulls().unique().head(limit)


def extract_numbers(text: pl.Expr) -> pl.Expr:
    """Return the digits of each long number in normalized `text`, parsed both with and without spaces as separators."""
    numbers = pl.concat_list(_mask_dates(text).str.extract_all(pattern) for pattern in (_UNSPACED_NUMBER, _LONG_NUMBER))
    return numbers.list.eval(pl.element().str.replace_all(r"\D", ""))


def extract_code(text: pl.Expr) -> pl.Expr:
    """Return the digits of the long number in normalized `text`, or null if the remaining text is also personal."""
    masked_text = _mask_dates(text)
    remainders = [masked_text.str.replace(pattern, "code") for pattern in (_UNSPACED_NUMBER, _LONG_NUMBER)]
    remainder = pl.when(masked_text.str.contains(_UNSPACED_NUMBER)).then(remainders[0]).otherwise(remainders[1])
    return pl.when(~is_personal(remainder) & ~text.str.contains(_EMAIL)).then(extract_numbers(text).list.first())


def is_valid_ean13(digits: pl.Expr) -> pl.Expr:
    """Return whether `digits` has 13 digits and a correct check digit. Every ISBN-13 is an EAN-13."""
    checksum = pl.sum_horizontal(
        digits.str.slice(index, 1).cast(pl.Int32, strict=False) * (3 if index % 2 else 1) for index in range(13)
    )
    return digits.str.contains(r"^[0-9]{13}$") & (checksum % 10 == 0)
