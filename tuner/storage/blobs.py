"""Named binary objects of a study: its spec, its data and its result."""

import hashlib
from collections.abc import Mapping

import sqlalchemy as sa

from tuner.storage.sql.database import Transaction
from tuner.storage.sql.tables import BLOBS
from tuner.storage.trials.rows import StudyKey

# Both databases limit one value to about 1 GB, and their drivers copy it several times.
_PART_BYTES = 8 * 2**20


def read_blob(transaction: Transaction, study: StudyKey, name: str) -> bytes | None:
    query = sa.select(BLOBS.c.content).filter_by(study=study.id, name=name).order_by(BLOBS.c.part)
    parts = transaction.fetch_column(query)
    return b"".join(parts) if parts else None


def write_blobs(
    transaction: Transaction, study: StudyKey, blobs: Mapping[str, bytes], *, is_result: bool
) -> bool:
    """Store `blobs` by name. Return whether any differed from the stored one."""
    has_changed = False
    for name, content in blobs.items():
        key, digest = {"study": study.id, "name": name}, hashlib.sha256(content).hexdigest()
        if transaction.fetch_value(sa.select(BLOBS.c.digest).filter_by(**key)) == digest:
            continue
        has_changed = True
        transaction.execute(BLOBS.delete().filter_by(**key))
        insert = BLOBS.insert().values(**key, digest=digest, is_result=is_result)
        for part, start in enumerate(range(0, len(content) or 1, _PART_BYTES)):
            transaction.upload(insert, part=part, content=content[start : start + _PART_BYTES])
    return has_changed


def invalidate_result(transaction: Transaction, study: StudyKey) -> None:
    """Delete the result, and revoke the claim of any process that is computing one."""
    for sql in (
        "DELETE FROM tuner_blobs WHERE study = :study AND is_result",
        "DELETE FROM tuner_workers WHERE study = :study AND role = 'finisher'",
        """UPDATE tuner_studies SET has_result = false, problem = NULL, revision = revision + 1
        WHERE id = :study""",
    ):
        transaction.execute(sql, study=study.id)
