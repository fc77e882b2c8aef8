-- Format 2. Its blocks and redo rows can hold what a reader of format 1 would misread.
-- All that format 1 stored keeps its meaning.

-- A ready message's sequence number is `sequence_base` plus its position in its address. A restore
-- raises that and the counter of ids to the time in microseconds, past all that were given out.
CREATE TABLE numbering (sequence_base INTEGER NOT NULL);
INSERT INTO numbering VALUES (0);

-- The views use no operator that sqlite3 3.37 lacks. A row names its block instead of holding the
-- block's data, which a sort would otherwise copy whole for every message.
DROP VIEW messages;
DROP VIEW held_entries;

-- CROSS JOIN fixes the order of the loops, so that a filter on the address comes first.
CREATE VIEW held_entries AS
SELECT n.id AS node, n.name AS address, n.kind, 'ready' AS state,
       r.first_place + e.key AS place, e.value AS entry, b.id AS block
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
SELECT n.id, n.name, n.kind, 'scheduled', NULL, e.value, b.id
FROM scheduled_blocks s
CROSS JOIN nodes n ON n.id = s.node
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
        FROM cursors c CROSS JOIN histories h ON h.cursor = c.id AND h.place = held.place
        WHERE c.node = held.node) AS delivery_count,
       coalesce(json_extract(description, '$.p'), '{}') AS properties,
       json_extract(description, '$.c') AS content_type,
       -- A body's place is [distance from the end of the message, length].
       (SELECT CASE WHEN json_extract(description, '$.t') IS NOT NULL
                    THEN CAST(substr(data, past_end - json_extract(description, '$.t[0]'),
                                     json_extract(description, '$.t[1]')) AS TEXT)
                    ELSE substr(data, past_end - json_extract(description, '$.b[0]'),
                                json_extract(description, '$.b[1]'))
               END
        FROM blocks WHERE id = held.block) AS body
FROM (SELECT *, json_extract(entry, '$[0]') + json_extract(entry, '$[1]') + 1 AS past_end,
             (SELECT CAST(substr(data, json_extract(entry, '$[0]') + 1, json_extract(entry, '$[2]')) AS TEXT)
              FROM blocks WHERE id = block) AS description
      FROM held_entries) held;

-- What consumers have added to a message with the outcome `modified`, as an AMQP section.
-- Each row has one in `histories`.
CREATE TABLE annotations (
    cursor INTEGER NOT NULL,
    place  INTEGER NOT NULL,
    added  BLOB NOT NULL,
    PRIMARY KEY (cursor, place)
) WITHOUT ROWID;
