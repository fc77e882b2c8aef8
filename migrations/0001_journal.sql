-- The tables are private; the three views at the end are public and stable.
-- Times are epoch milliseconds. All ids come from one counter in the broker.

CREATE TABLE id_counter (reserved_below INTEGER NOT NULL);
INSERT INTO id_counter VALUES (1);

-- Changes that are committed, and have yet to reach the tables below. One row for each commit.
CREATE TABLE redo (id INTEGER PRIMARY KEY, edits BLOB NOT NULL);

CREATE TABLE nodes (
    id            INTEGER PRIMARY KEY,
    name          TEXT NOT NULL,
    kind          TEXT NOT NULL,
    temporary     INTEGER NOT NULL,
    has_producers INTEGER NOT NULL DEFAULT 0,
    -- JSON: how many messages each priority lane has ever taken.
    lane_lengths  TEXT NOT NULL DEFAULT '[0,0,0,0,0,0,0,0,0,0]',
    ready_bytes   INTEGER NOT NULL DEFAULT 0,
    ready         INTEGER NOT NULL DEFAULT 0,
    -- When the newest message that has left became ready.
    released_time INTEGER,
    scheduled       INTEGER NOT NULL DEFAULT 0,
    scheduled_bytes INTEGER NOT NULL DEFAULT 0,
    next_due        INTEGER,
    -- What the inbox holds for this block, or an earlier one, has been written since.
    last_lingered   INTEGER NOT NULL DEFAULT 0
);

-- A queue has one cursor; a topic has one for each subscription.
CREATE TABLE cursors (
    id       INTEGER PRIMARY KEY,
    node     INTEGER NOT NULL,
    name     TEXT NOT NULL,
    jms_key  TEXT,
    durable  INTEGER NOT NULL,
    shared   INTEGER NOT NULL,
    selector TEXT,
    no_local INTEGER,
    overrun  INTEGER NOT NULL,
    backlog  INTEGER NOT NULL DEFAULT 0
);

-- Up to 64 messages, written once. `entries` is a JSON array that holds, for each,
-- [start, length, description length, id, sequence, enqueued, due, expires, priority, rest].
-- `data` holds each message's JSON description, then its AMQP sections.
-- `seals` holds three 32-bit words for each: checksums of its entry and its data, and its size.
CREATE TABLE blocks (
    id      INTEGER PRIMARY KEY,
    seals   BLOB NOT NULL,
    entries TEXT NOT NULL,
    data    BLOB NOT NULL
);

-- Copies of the blocks in which a message failed its checksum. Only an operator empties them.
CREATE TABLE damaged_blocks (id INTEGER PRIMARY KEY, seals BLOB, entries TEXT, data BLOB);

-- A ready message's place is (lane << 56) + its position in the lane.
CREATE TABLE ready_blocks (
    node        INTEGER NOT NULL,
    first_place INTEGER NOT NULL,
    block       INTEGER NOT NULL,
    next_expiry INTEGER,
    PRIMARY KEY (node, first_place)
) WITHOUT ROWID;
CREATE INDEX expiring_blocks ON ready_blocks (node, next_expiry) WHERE next_expiry IS NOT NULL;

-- Sets of places, as runs of equal 64-bit words. Kind 0: gone from a node.
-- Kind 1: settled by a cursor. Kind 2: settled by it, or with one of its consumers.
CREATE TABLE spans (
    owner      INTEGER NOT NULL,
    kind       INTEGER NOT NULL,
    first_word INTEGER NOT NULL,
    last_word  INTEGER NOT NULL,
    bits       INTEGER NOT NULL,
    PRIMARY KEY (owner, kind, first_word)
) WITHOUT ROWID;

-- Only messages that came back from a consumer, or wait to, have a row.
CREATE TABLE histories (
    cursor         INTEGER NOT NULL,
    place          INTEGER NOT NULL,
    delivery_count INTEGER NOT NULL,
    attempts       INTEGER NOT NULL,
    releases       INTEGER NOT NULL,
    order_key      INTEGER,
    retry_at       INTEGER,
    PRIMARY KEY (cursor, place)
) WITHOUT ROWID;
CREATE INDEX retries ON histories (cursor, retry_at) WHERE retry_at IS NOT NULL;

-- Blocks of scheduled messages, each sorted by due time. `pending` has a bit for each
-- message still there, and (due, message) names the first. Blocks of new arrivals stay
-- in memory, unindexed, until they are merged. The last four columns describe all that a
-- block was written with, so that a search can pass it over unread.
CREATE TABLE scheduled_blocks (
    block   INTEGER PRIMARY KEY,
    node    INTEGER NOT NULL,
    merged  INTEGER NOT NULL,
    size    INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    due     INTEGER NOT NULL,
    message INTEGER NOT NULL,
    last_due    INTEGER NOT NULL,
    least_id    INTEGER NOT NULL,
    greatest_id INTEGER NOT NULL,
    has_repeats INTEGER NOT NULL
);
CREATE INDEX blocks_by_due ON scheduled_blocks (node, due, message) WHERE merged;
CREATE INDEX unmerged_blocks ON scheduled_blocks (block) WHERE NOT merged;

-- Blocks of new scheduled messages for many nodes, kept until each node has written its own.
-- `owners` is a JSON array of [node, the block that the message is meant for].
CREATE TABLE inbox (block INTEGER PRIMARY KEY, owners TEXT NOT NULL);

-- Where the messages in merged blocks are, by a hash of their schedule id.
CREATE TABLE schedule_ids (
    node  INTEGER NOT NULL,
    hash  BLOB NOT NULL,
    block INTEGER NOT NULL,
    slot  INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (node, hash)
) WITHOUT ROWID;

-- Changes to `schedule_ids`, by the lap of the sweep that applies them, and how far that has got.
CREATE TABLE id_changes (lap INTEGER NOT NULL, changes BLOB NOT NULL);
CREATE INDEX id_changes_by_lap ON id_changes (lap);
CREATE TABLE id_sweep (lap INTEGER NOT NULL, node INTEGER, hash BLOB);
INSERT INTO id_sweep VALUES (0, NULL, NULL);

CREATE TABLE producers (
    node          INTEGER NOT NULL,
    name          TEXT NOT NULL,
    last_sequence INTEGER NOT NULL,
    PRIMARY KEY (node, name)
) WITHOUT ROWID;

CREATE TABLE seen_ids (
    node      INTEGER NOT NULL,
    name      BLOB NOT NULL,
    message   INTEGER NOT NULL,
    forget_at INTEGER NOT NULL,
    PRIMARY KEY (node, name)
) WITHOUT ROWID;
CREATE INDEX seen_ids_by_age ON seen_ids (forget_at);

-- What was made, paused or configured through the admin API, by its full address.
-- `paused` is the id of a node or cursor, and `settings` a JSON object.
CREATE TABLE controls (
    address  TEXT PRIMARY KEY,
    paused   INTEGER,
    settings TEXT NOT NULL
) WITHOUT ROWID;

-- Deleted nodes and cursors whose rows are still being cleared away.
CREATE TABLE orphans (owner INTEGER PRIMARY KEY);

-- CROSS JOIN fixes the order of the loops, so that a filter on the address comes first.
CREATE VIEW held_entries AS
SELECT n.id AS node, n.name AS address, n.kind, 'ready' AS state,
       r.first_place + e.key AS place, e.value AS entry, b.data
FROM nodes n
CROSS JOIN ready_blocks r ON r.node = n.id
CROSS JOIN blocks b ON b.id = r.block
CROSS JOIN json_each(b.entries) e
WHERE NOT coalesce((
    SELECT s.last_word >= (r.first_place + e.key) >> 6
       AND (s.bits >> ((r.first_place + e.key) & 63)) & 1
    FROM spans s
    WHERE s.owner = n.id AND s.kind = 0 AND s.first_word <= (r.first_place + e.key) >> 6
    ORDER BY s.first_word DESC LIMIT 1), 0)
UNION ALL
SELECT n.id, n.name, n.kind, 'scheduled', NULL, e.value, b.data
FROM scheduled_blocks s
CROSS JOIN nodes n ON n.id = s.node
CROSS JOIN blocks b ON b.id = s.block
CROSS JOIN json_each(b.entries) e
WHERE (s.pending >> e.key) & 1;

CREATE VIEW messages AS
SELECT entry ->> 3 AS id, address, kind, state,
       strftime('%Y-%m-%dT%H:%M:%fZ', (entry ->> 5) / 1000.0, 'unixepoch') AS enqueued_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', (entry ->> 6) / 1000.0, 'unixepoch') AS due_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', (entry ->> 7) / 1000.0, 'unixepoch') AS expires_at,
       description ->> '$.k' AS key,
       description ->> '$.o' AS ordering_key,
       description ->> '$.s' AS schedule_id,
       description ->> '$.m' AS message_id,
       strftime('%Y-%m-%dT%H:%M:%fZ', (description ->> '$.e') / 1000.0, 'unixepoch') AS event_time,
       entry ->> 8 AS priority,
       (SELECT coalesce(max(h.delivery_count), 0)
        FROM cursors c CROSS JOIN histories h ON h.cursor = c.id AND h.place = held.place
        WHERE c.node = held.node) AS delivery_count,
       coalesce(description -> '$.p', '{}') AS properties,
       description ->> '$.c' AS content_type,
       -- A body's place is [distance from the end of the message, length].
       CASE WHEN description -> '$.t' IS NOT NULL
            THEN CAST(substr(data, past_end - (description ->> '$.t[0]'), description ->> '$.t[1]') AS TEXT)
            ELSE substr(data, past_end - (description ->> '$.b[0]'), description ->> '$.b[1]')
       END AS body
FROM (SELECT *, (entry ->> 0) + (entry ->> 1) + 1 AS past_end,
             CAST(substr(data, (entry ->> 0) + 1, entry ->> 2) AS TEXT) AS description
      FROM held_entries) held;

CREATE INDEX cursors_by_node ON cursors (node);

CREATE VIEW addresses AS
SELECT name, kind, scheduled, ready, scheduled_bytes + ready_bytes AS bytes,
       strftime('%Y-%m-%dT%H:%M:%fZ', next_due / 1000.0, 'unixepoch') AS next_due_at
FROM nodes;

CREATE VIEW subscriptions AS
SELECT n.name AS topic, c.name, c.selector, c.backlog
FROM cursors c JOIN nodes n ON n.id = c.node
WHERE n.kind = 'topic';
