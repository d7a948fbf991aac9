"""Every job, finished or not, for lists and for those that have left the state."""

from alembic import op

revision = "0002"
down_revision = "0001"

_FILTERS = ("namespace", "team", "submitter", "name", "level", "outcome")


def upgrade() -> None:
    op.execute("""
        CREATE TABLE jobs (
            id text PRIMARY KEY,
            seq bigint NOT NULL UNIQUE,
            created_ms bigint NOT NULL,
            namespace text NOT NULL,
            team text NOT NULL,
            submitter text NOT NULL,
            name text NOT NULL,
            level text NOT NULL,
            outcome text NOT NULL,
            spec text NOT NULL,
            progress text NOT NULL
        )
    """)
    for column in _FILTERS:
        op.execute(f"CREATE INDEX jobs_by_{column} ON jobs ({column}, seq)")
