"""Stores the hashed ids of forgotten users, and rejects their rows."""

import hashlib
import secrets
import zlib
from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, Field
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from satisfaction_spark.ingest.schema import FORGOTTEN_REASON, RAW_ROW, REJECT_REASON
from satisfaction_spark.spark.session import PersistFunction
from satisfaction_spark.storage.output import Output

FORGOTTEN_DOCUMENT = "forgotten.json"


class ForgottenIds(BaseModel):
    """Each entry is `CRC32:SHA256` of the salted id. Spark computes the SHA-256 only where the cheap CRC matches."""

    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    users: list[str] = []
    accounts: list[str] = []
    account_users: list[str] = []
    """User ids that logged in to a forgotten account. Their rows are removed unless they have another `account_id`."""

    @classmethod
    def read(cls, output: Output) -> Self:
        return cls.model_validate(output.read_json(FORGOTTEN_DOCUMENT) or {})

    def add_ids(self, users: Iterable[str], accounts: Iterable[str], account_users: Iterable[str]) -> Self:
        new_ids = {"users": users, "accounts": accounts, "account_users": account_users}
        hashes = {kind: sorted({*getattr(self, kind), *map(self._hash_id, ids)}) for kind, ids in new_ids.items()}
        return self.model_copy(update=hashes)

    def _hash_id(self, identifier: str) -> str:
        salted_id = (self.salt + identifier).encode()
        return f"{zlib.crc32(salted_id)}:{hashlib.sha256(salted_id).hexdigest()}"

    def is_listed(self, identifier: Column, hashes: list[str]) -> Column:
        if not hashes:
            return F.lit(False)
        checksums, digests = zip(*(entry.split(":") for entry in hashes), strict=True)
        salted_id = F.concat(F.lit(self.salt), identifier).cast("binary")
        is_match = F.crc32(salted_id).isin(*map(int, checksums)) & F.sha2(salted_id, 256).isin(*digests)
        return F.coalesce(is_match, F.lit(False))

    def is_forgotten(self, rows: DataFrame) -> Column:
        """Return whether a row with `user_id`, and optionally `account_id`, belongs to a forgotten person."""
        user = F.col("user_id")
        account = F.col("account_id") if "account_id" in rows.columns else F.lit(None).cast("string")
        is_linked_user = account.isNull() & self.is_listed(user, self.account_users)
        return self.is_listed(user, self.users) | self.is_listed(account, self.accounts) | is_linked_user

    def reject_events(self, events: DataFrame, persist: PersistFunction) -> DataFrame:
        """Reject each event of a forgotten person with `FORGOTTEN_REASON`, and erase its id and raw text."""
        if not (self.users or self.accounts):
            return events
        is_forgotten = self.is_forgotten(events)
        if self.accounts and "account_id" in events.columns:
            # The account may have logged in under new user ids, whose other rows have no `account_id`.
            logins = events.where(self.is_listed(F.col("account_id"), self.accounts)).select("user_id").distinct()
            events = events.join(F.broadcast(persist(logins).withColumn("_has_login", F.lit(True))), "user_id", "left")
            is_forgotten |= F.col("_has_login").isNotNull() & F.col("account_id").isNull()
        erased_columns = {name: F.when(~is_forgotten, F.col(name)) for name in ("user_id", RAW_ROW)}
        reason = F.when(is_forgotten, FORGOTTEN_REASON).otherwise(F.col(REJECT_REASON))
        return events.withColumns({**erased_columns, REJECT_REASON: reason}).drop("_has_login")
