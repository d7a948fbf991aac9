"""The SQL of the lease, the append and the requests.

Rows travel as parallel text arrays, so that a statement's text does not depend on its batch.
"""

from functools import cache

from sqlalchemy import TextClause, text

from controlplane.store.model import Hint

KEY_HOURS = 24
SNAPSHOTS_KEPT = 3
# The first snapshot of each such stretch stays, for replay to start from.
MILESTONE_EVENTS = 200_000

_HEAD = "seq, hash, pruned_seq, leader, epoch, lease_ends <= clock_timestamp(), batch_key"
_EXTEND = "lease_ends = clock_timestamp() + make_interval(secs => :lease_seconds)"
_HOLDS_LEASE = "leader = :leader AND epoch = :epoch"


def rows_of(prefix: str, *columns: str) -> str:
    arrays = ", ".join(f"CAST(:{prefix}_{column} AS text[])" for column in columns)
    return f"unnest({arrays}) WITH ORDINALITY AS {prefix}({', '.join(columns)}, number)"


HEAD = text(f"SELECT {_HEAD} FROM head")

READ = text("""
    SELECT seq, at_ms, kind, gang, version, body, hash FROM events
    WHERE seq > :after_seq ORDER BY seq LIMIT :limit
""")

ACQUIRE = text(f"""
    UPDATE head SET leader = :leader, epoch = :epoch, {_EXTEND}
    WHERE epoch = :seen_epoch AND (lease_ends <= clock_timestamp() OR leader IN (:leader, ''))
    RETURNING {_HEAD}, pg_notify('{Hint.HEAD}', '')::text
""")

RENEW = text(f"UPDATE head SET {_EXTEND} WHERE {_HOLDS_LEASE} AND seq >= :known_seq RETURNING 1")

RELEASE = text(f"""
    UPDATE head SET leader = '', lease_ends = clock_timestamp() WHERE {_HOLDS_LEASE}
    RETURNING pg_notify('{Hint.HEAD}', '')::text
""")

_ADVANCE = f"""
    UPDATE head SET seq = :end_seq, hash = :end_hash, batch_key = :batch_key, {_EXTEND}
    WHERE {_HOLDS_LEASE} AND seq = :after_seq AND hash = :after_hash AND batch_key <> :batch_key
    RETURNING seq
"""

INSERT_EVENTS = f"""
    INSERT INTO events (seq, at_ms, kind, gang, version, body, hash)
    SELECT event.seq::bigint, at_ms::bigint, kind, gang, version::integer, body, hash
    FROM advanced, {rows_of("event", "seq", "at_ms", "kind", "gang", "version", "body", "hash")}
"""

# A request that the leader took itself has no row yet. A second verdict on one request would set
# its body to NULL, which fails the whole append.
ANSWER_REQUESTS = f"""
    INSERT INTO requests (id, kind, key, verdict, body, seq, posted, expires)
    SELECT id, kind, key, verdict, body, reply.seq::bigint, now(), now() + CASE
        WHEN key <> '' AND verdict = 'accepted' THEN interval '{KEY_HOURS} hours'
        ELSE interval '0' END
    FROM advanced, {rows_of("reply", "id", "kind", "key", "verdict", "body", "seq")}
    ON CONFLICT (id) DO UPDATE SET
        verdict = excluded.verdict, seq = excluded.seq, expires = excluded.expires,
        body = CASE WHEN requests.verdict IS NULL THEN excluded.body END
"""


@cache
def append(writes: tuple[str, ...]) -> TextClause:
    """The fenced append. Each write selects from `advanced`, which has no row if fenced."""
    steps = "".join(f", write_{number} AS ({sql})" for number, sql in enumerate(writes))
    notify = f"SELECT pg_notify('{Hint.HEAD}', '')::text FROM advanced"
    return text(f"WITH advanced AS ({_ADVANCE}){steps} {notify}")


POST_REQUESTS = text(f"""
    WITH posted AS (
        INSERT INTO requests (id, kind, key, body, posted, expires)
        SELECT id, kind, key, body, now() + number * interval '1 microsecond',
            now() + make_interval(secs => seconds::float8)
        FROM {rows_of("request", "id", "kind", "key", "body", "seconds")}
        ON CONFLICT (id) DO NOTHING
    )
    SELECT pg_notify('{Hint.REQUESTS}', '')::text
""")

PENDING_REQUESTS = text("""
    SELECT id, kind, body, key FROM requests
    WHERE verdict IS NULL AND expires > now() AND kind = coalesce(:kind, kind)
    ORDER BY posted LIMIT :limit
""")

REPLIES = text("""
    SELECT id, verdict, body, seq FROM requests
    WHERE id = ANY(CAST(:names AS text[])) AND verdict IS NOT NULL
""")

ACCEPTED = text("""
    SELECT key, verdict, body, seq FROM requests
    WHERE key = ANY(CAST(:names AS text[])) AND key <> '' AND verdict = 'accepted'
""")

# The margin outlasts any caller who might still post the same request again.
FORGET_REQUESTS = text("""
    WITH gone AS (
        DELETE FROM requests WHERE id = ANY(ARRAY(
            SELECT id FROM requests WHERE expires < now() - interval '10 minutes' LIMIT :limit
        )) RETURNING 1
    )
    SELECT count(*) FROM gone
""")

# After a restore of the database, a snapshot may be of another history.
_SOUND_SNAPSHOTS = """
    snapshots s CROSS JOIN head LEFT JOIN events e ON e.seq = s.seq
    WHERE s.seq BETWEEN head.pruned_seq AND head.seq
        AND coalesce(e.hash = s.hash, s.seq = head.pruned_seq)
"""

SNAPSHOT_SEQS = text(f"SELECT s.seq FROM {_SOUND_SNAPSHOTS} ORDER BY s.seq")

NEWEST_SNAPSHOT = text(f"""
    SELECT s.seq, s.hash, s.at_ms, s.version, s.state_hash, s.body
    FROM {_SOUND_SNAPSHOTS} AND s.seq <= coalesce(:at_most_seq, head.seq)
    ORDER BY s.seq DESC LIMIT 1
""")

SAVE_SNAPSHOT = text("""
    INSERT INTO snapshots (seq, hash, at_ms, version, state_hash, body)
    SELECT seq, hash, :at_ms, :version, :state_hash, :body
    FROM events WHERE seq = :seq AND hash = :hash
    ON CONFLICT (seq) DO UPDATE SET hash = excluded.hash, at_ms = excluded.at_ms,
        version = excluded.version, state_hash = excluded.state_hash, body = excluded.body
""")

# The one at `pruned_seq` stands in for the deleted events, so it is no mere cache.
DROP_OLD_SNAPSHOTS = text(f"""
    DELETE FROM snapshots USING head
    WHERE snapshots.seq <> head.pruned_seq AND snapshots.seq <> :seq AND snapshots.seq NOT IN (
        SELECT seq FROM snapshots ORDER BY seq DESC LIMIT {SNAPSHOTS_KEPT}
    ) AND snapshots.seq NOT IN (
        SELECT min(seq) FROM snapshots WHERE seq >= {MILESTONE_EVENTS}
        GROUP BY seq / {MILESTONE_EVENTS}
    )
""")
