"""The log, its head row, the requests and the snapshots."""

from alembic import op

revision = "0001"
down_revision = None

_STATEMENTS = (
    """
    CREATE TABLE head (
        singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
        seq bigint NOT NULL DEFAULT 0,
        hash text NOT NULL DEFAULT '',
        pruned_seq bigint NOT NULL DEFAULT 0 CHECK (pruned_seq <= seq),
        leader text NOT NULL DEFAULT '',
        epoch bigint NOT NULL DEFAULT 0,
        lease_ends timestamptz NOT NULL DEFAULT now(),
        batch_key text NOT NULL DEFAULT ''
    )
    """,
    "INSERT INTO head DEFAULT VALUES",
    """
    CREATE TABLE events (
        seq bigint PRIMARY KEY,
        at_ms bigint NOT NULL,
        kind text NOT NULL,
        gang text NOT NULL,
        version integer NOT NULL,
        body text NOT NULL,
        hash text NOT NULL
    )
    """,
    "CREATE INDEX events_by_gang ON events (gang, seq)",
    # A story searches these for a name, however long the log.
    "CREATE INDEX events_that_name_gangs ON events (kind, seq) "
    "WHERE kind IN ('GangArrived', 'ConfigLoaded')",
    """
    CREATE FUNCTION refuse_change_of_events() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE EXCEPTION 'the event log is append-only: % is refused', TG_OP;
    END $$
    """,
    """
    CREATE TRIGGER events_never_change BEFORE UPDATE OR TRUNCATE ON events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change_of_events()
    """,
    """
    CREATE FUNCTION refuse_stray_delete_of_events() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF (SELECT max(seq) FROM deleted) > coalesce((SELECT pruned_seq FROM head), 0) THEN
            RAISE EXCEPTION 'the event log is append-only: only pruning may DELETE';
        END IF;
        RETURN NULL;
    END $$
    """,
    """
    CREATE TRIGGER events_are_only_pruned AFTER DELETE ON events REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_stray_delete_of_events()
    """,
    """
    CREATE TABLE requests (
        id text PRIMARY KEY,
        kind text NOT NULL,
        key text NOT NULL,
        body text NOT NULL,
        verdict text,
        seq bigint,
        posted timestamptz NOT NULL,
        expires timestamptz NOT NULL
    )
    """,
    "CREATE INDEX requests_pending ON requests (posted) WHERE verdict IS NULL",
    "CREATE INDEX requests_by_expiry ON requests (expires)",
    """
    CREATE UNIQUE INDEX requests_accepted_once ON requests (key)
    WHERE key <> '' AND verdict = 'accepted'
    """,
    """
    CREATE TABLE snapshots (
        seq bigint PRIMARY KEY,
        hash text NOT NULL,
        at_ms bigint NOT NULL,
        version integer NOT NULL,
        state_hash text NOT NULL,
        body bytea NOT NULL
    )
    """,
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
