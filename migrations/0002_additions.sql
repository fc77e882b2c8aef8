-- Format 2: a log makes commits durable, and the tables follow it.

DROP VIEW messages;
DROP VIEW held_entries;
DROP VIEW addresses;
DROP VIEW subscriptions;

-- Which log goes with these tables, and the number of its last frame that they have.
-- After a clean stop, and in a backup, `epoch` is 0: they need no log.
CREATE TABLE log_position (epoch INTEGER NOT NULL, applied INTEGER NOT NULL, checksum INTEGER);
INSERT INTO log_position VALUES (0, 0, NULL);

-- What a broker of format 1 had yet to put in its tables. Opening the journal empties these,
-- and gives every row its checksum. The row for address 0 makes sure that they are not empty yet.
ALTER TABLE redo RENAME TO format1_redo;
ALTER TABLE inbox RENAME TO format1_inbox;
CREATE TABLE format1_lingered (address INTEGER PRIMARY KEY, block INTEGER NOT NULL);
INSERT INTO format1_lingered SELECT id, last_lingered FROM nodes WHERE last_lingered > 0;
INSERT INTO format1_lingered VALUES (0, 0);

-- A ready message's sequence number is `sequence_base` plus its position in its address. No new id
-- is below it. A restore raises it to the time in microseconds, past all that were given out.
CREATE TABLE numbering (sequence_base INTEGER NOT NULL, checksum INTEGER);
INSERT INTO numbering VALUES (0, 1871162585);

-- A row is always written whole, so counts have rows of their own. In every table, `checksum`
-- covers the other columns. A row in which it is NULL, as here, is taken as it is.
CREATE TABLE totals (
    address         INTEGER PRIMARY KEY,
    has_producers   INTEGER NOT NULL,
    -- JSON: how many messages each priority lane has ever taken.
    lane_lengths    TEXT NOT NULL,
    ready           INTEGER NOT NULL,
    ready_bytes     INTEGER NOT NULL,
    -- When the newest message that has left became ready.
    released_time   INTEGER,
    scheduled       INTEGER NOT NULL,
    scheduled_bytes INTEGER NOT NULL,
    next_due        INTEGER,
    checksum        INTEGER
);
INSERT INTO totals
SELECT id, has_producers, lane_lengths, ready, ready_bytes, released_time, scheduled,
       scheduled_bytes, next_due, NULL
FROM nodes;

CREATE TABLE backlogs (subscription INTEGER PRIMARY KEY, backlog INTEGER NOT NULL, checksum INTEGER);
INSERT INTO backlogs SELECT id, backlog, NULL FROM cursors;

CREATE TABLE stored_addresses (
    id        INTEGER PRIMARY KEY,
    name      TEXT NOT NULL,
    kind      TEXT NOT NULL,
    temporary INTEGER NOT NULL
);
INSERT INTO stored_addresses SELECT id, name, kind, temporary FROM nodes;
DROP TABLE nodes;

ALTER TABLE cursors RENAME TO stored_subscriptions;
ALTER TABLE stored_subscriptions DROP backlog;
ALTER TABLE stored_subscriptions RENAME node TO address;
ALTER TABLE ready_blocks RENAME node TO address;
ALTER TABLE scheduled_blocks RENAME node TO address;
ALTER TABLE schedule_ids RENAME node TO address;
ALTER TABLE id_sweep RENAME node TO address;
ALTER TABLE histories RENAME cursor TO subscription;
ALTER TABLE blocks RENAME seals TO checksums;
ALTER TABLE damaged_blocks RENAME seals TO checksums;

ALTER TABLE id_counter ADD checksum INTEGER;
ALTER TABLE stored_addresses ADD checksum INTEGER;
ALTER TABLE stored_subscriptions ADD checksum INTEGER;
ALTER TABLE ready_blocks ADD checksum INTEGER;
ALTER TABLE spans ADD checksum INTEGER;
ALTER TABLE histories ADD checksum INTEGER;
ALTER TABLE scheduled_blocks ADD checksum INTEGER;
ALTER TABLE schedule_ids ADD checksum INTEGER;
ALTER TABLE controls ADD checksum INTEGER;
ALTER TABLE orphans ADD checksum INTEGER;
ALTER TABLE id_sweep ADD checksum INTEGER;

-- As PostgreSQL has them, so that one query serves both.
DROP INDEX cursors_by_node;
DROP INDEX blocks_by_due;
DROP INDEX unmerged_blocks;
CREATE INDEX subscriptions_by_address ON stored_subscriptions (address);
CREATE INDEX blocks_by_due ON scheduled_blocks (address, due, message, block) WHERE merged = 1;
CREATE INDEX unmerged_blocks ON scheduled_blocks (block) WHERE merged = 0;

ALTER TABLE id_changes RENAME TO old;
CREATE TABLE id_changes (
    id       INTEGER PRIMARY KEY,
    lap      INTEGER NOT NULL,
    changes  BLOB NOT NULL,
    checksum INTEGER
);
INSERT INTO id_changes SELECT rowid, lap, changes, NULL FROM old;
DROP TABLE old;

-- Names are kept as hashes. The broker supplies the function.
ALTER TABLE producers RENAME TO old;
CREATE TABLE producers (
    address       INTEGER NOT NULL,
    hash          BLOB NOT NULL,
    last_sequence INTEGER NOT NULL,
    forget_at     INTEGER NOT NULL,
    checksum      INTEGER,
    PRIMARY KEY (address, hash)
) WITHOUT ROWID;
INSERT INTO producers
SELECT node, name_hash(name), last_sequence, unixepoch('now', '+30 days') * 1000, NULL FROM old;
DROP TABLE old;
CREATE INDEX producers_by_age ON producers (forget_at);

ALTER TABLE seen_ids RENAME TO old;
CREATE TABLE seen_ids (
    address   INTEGER NOT NULL,
    hash      BLOB NOT NULL,
    message   INTEGER NOT NULL,
    forget_at INTEGER NOT NULL,
    checksum  INTEGER,
    PRIMARY KEY (address, hash)
) WITHOUT ROWID;
INSERT INTO seen_ids SELECT node, name_hash(name), message, forget_at, NULL FROM old;
DROP TABLE old;
CREATE INDEX seen_ids_by_age ON seen_ids (forget_at);

-- What consumers have added to a message with the outcome `modified`, as an AMQP section.
-- Each row has one in `histories`.
CREATE TABLE annotations (
    subscription INTEGER NOT NULL,
    place        INTEGER NOT NULL,
    added        BLOB NOT NULL,
    checksum     INTEGER,
    PRIMARY KEY (subscription, place)
) WITHOUT ROWID;

-- A large message has a block to itself, whose data is here. All of its copies share that,
-- and it goes with the last of them.
CREATE TABLE bodies (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
ALTER TABLE blocks ADD body INTEGER;
CREATE INDEX blocks_by_body ON blocks (body) WHERE body IS NOT NULL;
CREATE TRIGGER release_body AFTER DELETE ON blocks WHEN old.body IS NOT NULL
BEGIN
    DELETE FROM bodies
    WHERE id = old.body AND NOT EXISTS (SELECT 1 FROM blocks WHERE body = old.body);
END;

CREATE VIEW whole_blocks AS
SELECT id, checksums, entries,
       CASE WHEN length(data) > 0 THEN data ELSE (SELECT data FROM bodies WHERE id = b.body) END AS data,
       body
FROM blocks b;

-- The views use no operator that sqlite3 3.37 lacks. A row names its block instead of holding the
-- block's data, which a sort would otherwise copy whole for every message.
-- CROSS JOIN fixes the order of the loops, so that a filter on the address comes first.
CREATE VIEW held_entries AS
SELECT a.id AS address_id, a.name AS address, a.kind, 'ready' AS state,
       r.first_place + e.key AS place, e.value AS entry, b.id AS block
FROM stored_addresses a
CROSS JOIN ready_blocks r ON r.address = a.id
CROSS JOIN blocks b ON b.id = r.block
CROSS JOIN json_each(b.entries) e
WHERE NOT coalesce((
    SELECT s.last_word >= (r.first_place + e.key) >> 6
       AND (s.bits >> ((r.first_place + e.key) & 63)) & 1
    FROM spans s
    WHERE s.owner = a.id AND s.kind = 0 AND s.first_word <= (r.first_place + e.key) >> 6
    ORDER BY s.first_word DESC LIMIT 1), 0)
UNION ALL
SELECT a.id, a.name, a.kind, 'scheduled', NULL, e.value, b.id
FROM scheduled_blocks s
CROSS JOIN stored_addresses a ON a.id = s.address
CROSS JOIN blocks b ON b.id = s.block
CROSS JOIN json_each(b.entries) e
WHERE (s.pending >> e.key) & 1;

CREATE VIEW messages AS
SELECT json_extract(entry, '$[3]') AS id, address, kind, state,
       strftime('%Y-%m-%dT%H:%M:%fZ', json_extract(entry, '$[5]') / 1000.0, 'unixepoch') AS enqueued_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', json_extract(entry, '$[6]') / 1000.0, 'unixepoch') AS due_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', json_extract(entry, '$[7]') / 1000.0, 'unixepoch') AS expires_at,
       json_extract(description, '$.k') AS key,
       json_extract(description, '$.o') AS ordering_key,
       json_extract(description, '$.s') AS schedule_id,
       json_extract(description, '$.m') AS message_id,
       strftime('%Y-%m-%dT%H:%M:%fZ', json_extract(description, '$.e') / 1000.0, 'unixepoch') AS event_time,
       json_extract(entry, '$[8]') AS priority,
       (SELECT coalesce(max(h.delivery_count), 0)
        FROM stored_subscriptions s
        CROSS JOIN histories h ON h.subscription = s.id AND h.place = held.place
        WHERE s.address = held.address_id) AS delivery_count,
       coalesce(json_extract(description, '$.p'), '{}') AS properties,
       json_extract(description, '$.c') AS content_type,
       -- A body's place is [distance from the end of the message, length].
       (SELECT CASE WHEN json_extract(description, '$.t') IS NOT NULL
                    THEN CAST(substr(data, past_end - json_extract(description, '$.t[0]'),
                                     json_extract(description, '$.t[1]')) AS TEXT)
                    ELSE substr(data, past_end - json_extract(description, '$.b[0]'),
                                json_extract(description, '$.b[1]'))
               END
        FROM whole_blocks WHERE id = held.block) AS body
FROM (SELECT *, json_extract(entry, '$[0]') + json_extract(entry, '$[1]') + 1 AS past_end,
             (SELECT CAST(substr(data, json_extract(entry, '$[0]') + 1, json_extract(entry, '$[2]')) AS TEXT)
              FROM whole_blocks WHERE id = block) AS description
      FROM held_entries) held;

CREATE VIEW addresses AS
SELECT name, kind, scheduled, ready, scheduled_bytes + ready_bytes AS bytes,
       strftime('%Y-%m-%dT%H:%M:%fZ', next_due / 1000.0, 'unixepoch') AS next_due_at
FROM stored_addresses JOIN totals ON address = id;

CREATE VIEW subscriptions AS
SELECT a.name AS topic, s.name, s.selector, coalesce(b.backlog, 0) AS backlog
FROM stored_subscriptions s
JOIN stored_addresses a ON a.id = s.address
LEFT JOIN backlogs b ON b.subscription = s.id
WHERE a.kind = 'topic';
