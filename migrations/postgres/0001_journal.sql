-- The journal in PostgreSQL. ../0001_journal.sql explains the tables that both have.
-- The tables are private; the three views at the end are public and stable.
-- Users' text is bytea, because text cannot hold a NUL. A flag is 0 or 1.

CREATE TABLE duemq_format (version bigint NOT NULL);
INSERT INTO duemq_format VALUES (1);

-- Who may write the addresses of a scope. So far scope 0 has them all.
-- `epoch` counts holders. `token` is random, and tells apart two holders of one epoch after a
-- standby that lagged is promoted. `commits` settles whether an unanswered commit was made.
CREATE TABLE leases (
    scope      bigint PRIMARY KEY,
    epoch      bigint NOT NULL DEFAULT 0,
    token      bigint NOT NULL DEFAULT 0,
    commits    bigint NOT NULL DEFAULT 0,
    expires_at timestamptz NOT NULL DEFAULT '-infinity',
    host       text NOT NULL DEFAULT '',
    port       integer NOT NULL DEFAULT 0,
    tls_port   integer
);
INSERT INTO leases (scope) VALUES (0);

-- The last statement of every commit. It fails, so that the COMMIT behind it rolls back.
CREATE FUNCTION count_commit(bigint, bigint, bigint, bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE leases SET commits = $4 WHERE scope = $1 AND epoch = $2 AND token = $3 AND commits = $4 - 1;
    IF NOT FOUND THEN
        RAISE 'the lease has passed to another node' USING ERRCODE = 'DQ001';
    END IF;
END $$;

CREATE TABLE id_counter (reserved_below bigint NOT NULL);
INSERT INTO id_counter VALUES (1);

CREATE TABLE redo (id bigint PRIMARY KEY, edits bytea NOT NULL);

CREATE TABLE nodes (
    id              bigint PRIMARY KEY,
    name            bytea NOT NULL,
    kind            bytea NOT NULL,
    temporary       bigint NOT NULL,
    has_producers   bigint NOT NULL DEFAULT 0,
    lane_lengths    bytea NOT NULL DEFAULT '[0,0,0,0,0,0,0,0,0,0]',
    ready_bytes     bigint NOT NULL DEFAULT 0,
    ready           bigint NOT NULL DEFAULT 0,
    released_time   bigint,
    scheduled       bigint NOT NULL DEFAULT 0,
    scheduled_bytes bigint NOT NULL DEFAULT 0,
    next_due        bigint,
    last_lingered   bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

CREATE TABLE cursors (
    id       bigint PRIMARY KEY,
    node     bigint NOT NULL,
    name     bytea NOT NULL,
    jms_key  bytea,
    durable  bigint NOT NULL,
    shared   bigint NOT NULL,
    selector bytea,
    no_local bigint,
    overrun  bigint NOT NULL,
    backlog  bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE INDEX cursors_by_node ON cursors (node);

CREATE TABLE blocks (
    id      bigint PRIMARY KEY,
    seals   bytea NOT NULL,
    entries bytea NOT NULL,
    data    bytea NOT NULL
);
CREATE TABLE damaged_blocks (id bigint PRIMARY KEY, seals bytea, entries bytea, data bytea);

CREATE TABLE ready_blocks (
    node        bigint,
    first_place bigint,
    block       bigint NOT NULL,
    next_expiry bigint,
    PRIMARY KEY (node, first_place)
);
CREATE INDEX expiring_blocks ON ready_blocks (node, next_expiry, first_place)
    WHERE next_expiry IS NOT NULL;

CREATE TABLE spans (
    owner      bigint,
    kind       bigint,
    first_word bigint,
    last_word  bigint NOT NULL,
    bits       bigint NOT NULL,
    PRIMARY KEY (owner, kind, first_word)
) WITH (fillfactor = 70);

CREATE TABLE histories (
    cursor         bigint,
    place          bigint,
    delivery_count bigint NOT NULL,
    attempts       bigint NOT NULL,
    releases       bigint NOT NULL,
    order_key      bigint,
    retry_at       bigint,
    PRIMARY KEY (cursor, place)
);
CREATE INDEX retries ON histories (cursor, retry_at, place) WHERE retry_at IS NOT NULL;

CREATE TABLE scheduled_blocks (
    block       bigint PRIMARY KEY,
    node        bigint NOT NULL,
    merged      bigint NOT NULL,
    size        bigint NOT NULL,
    pending     bigint NOT NULL,
    due         bigint NOT NULL,
    message     bigint NOT NULL,
    last_due    bigint NOT NULL,
    least_id    bigint NOT NULL,
    greatest_id bigint NOT NULL,
    has_repeats bigint NOT NULL
);
CREATE INDEX blocks_by_due ON scheduled_blocks (node, due, message, block) WHERE merged = 1;
CREATE INDEX unmerged_blocks ON scheduled_blocks (block) WHERE merged = 0;

CREATE TABLE inbox (block bigint PRIMARY KEY, owners bytea NOT NULL);

-- These three are keyed by a hash of a name, which can be too long for an index.
CREATE TABLE schedule_ids (
    node  bigint,
    hash  bytea,
    block bigint NOT NULL,
    slot  bigint NOT NULL,
    bytes bigint NOT NULL,
    PRIMARY KEY (node, hash)
);

CREATE TABLE producers (
    node          bigint,
    hash          bytea,
    last_sequence bigint NOT NULL,
    PRIMARY KEY (node, hash)
) WITH (fillfactor = 70);

CREATE TABLE seen_ids (
    node      bigint,
    hash      bytea,
    message   bigint NOT NULL,
    forget_at bigint NOT NULL,
    PRIMARY KEY (node, hash)
);
CREATE INDEX seen_ids_by_age ON seen_ids (forget_at);

CREATE TABLE controls (address bytea PRIMARY KEY, paused bigint, settings bytea NOT NULL);

CREATE TABLE orphans (owner bigint PRIMARY KEY);

-- Compression would cost more than all else that is done to a message.
ALTER TABLE blocks
    ALTER seals SET STORAGE EXTERNAL, ALTER entries SET STORAGE EXTERNAL,
    ALTER data SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
ALTER TABLE redo ALTER edits SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- Nearly every row is soon dead, so vacuum starts early and takes no breaks.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{redo,blocks,ready_blocks,spans,histories,scheduled_blocks,inbox,schedule_ids,seen_ids}'::text[]
    LOOP
        EXECUTE format('ALTER TABLE %I SET (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0)', name);
    END LOOP;
END $$;

-- Bytes that are not text are shown escaped, rather than fail the query.
CREATE FUNCTION as_text(bytea) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN convert_from($1, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
    RETURN encode($1, 'escape');
END $$;

CREATE FUNCTION as_time(bigint) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN $1 BETWEEN -62135596800000 AND 253402300799999 THEN to_char(
    timestamp 'epoch' + $1 / 1000 * interval '1 s' + $1 % 1000 * interval '1 ms',
    'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') END;

-- PostgreSQL's JSON operators refuse an escaped NUL, so it becomes U+FFFD.
CREATE FUNCTION as_json(bytea) RETURNS json LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN regexp_replace(convert_from($1, 'UTF8'), '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g');
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

CREATE VIEW held_entries AS
SELECT n.id AS node, as_text(n.name) AS address, as_text(n.kind) AS kind, 'ready' AS state,
       p.place, e.entry, b.data
FROM nodes n
JOIN ready_blocks r ON r.node = n.id
JOIN blocks b ON b.id = r.block
CROSS JOIN json_array_elements(as_json(b.entries)) WITH ORDINALITY e (entry, number)
CROSS JOIN LATERAL (SELECT r.first_place + e.number - 1 AS place) p
WHERE NOT coalesce((
    SELECT s.last_word >= (p.place >> 6) AND ((s.bits >> (p.place & 63)::integer) & 1) = 1
    FROM spans s
    WHERE s.owner = n.id AND s.kind = 0 AND s.first_word <= (p.place >> 6)
    ORDER BY s.first_word DESC LIMIT 1), false)
UNION ALL
SELECT n.id, as_text(n.name), as_text(n.kind), 'scheduled', NULL, e.entry, b.data
FROM scheduled_blocks s
JOIN nodes n ON n.id = s.node
JOIN blocks b ON b.id = s.block
CROSS JOIN json_array_elements(as_json(b.entries)) WITH ORDINALITY e (entry, number)
WHERE ((s.pending >> (e.number - 1)::integer) & 1) = 1;

CREATE VIEW messages AS
SELECT (entry ->> 3)::bigint AS id, address, kind, state,
       as_time((entry ->> 5)::bigint) AS enqueued_at,
       as_time((entry ->> 6)::bigint) AS due_at,
       as_time((entry ->> 7)::bigint) AS expires_at,
       description ->> 'k' AS key,
       description ->> 'o' AS ordering_key,
       description ->> 's' AS schedule_id,
       description ->> 'm' AS message_id,
       CASE WHEN description ->> 'e' ~ '^-?\d{1,18}$' THEN as_time((description ->> 'e')::bigint)
       END AS event_time,
       (entry ->> 8)::integer AS priority,
       (SELECT coalesce(max(h.delivery_count), 0)
        FROM cursors c JOIN histories h ON h.cursor = c.id AND h.place = held.place
        WHERE c.node = held.node) AS delivery_count,
       coalesce(description -> 'p', '{}') AS properties,
       description ->> 'c' AS content_type,
       -- A body that is not text is in hex, and `body::bytea` gives its bytes.
       CASE WHEN description -> 't' IS NOT NULL
            THEN as_text(substr(data, past_end - (description #>> '{t,0}')::integer,
                                (description #>> '{t,1}')::integer))
            ELSE '\x' || encode(substr(data, past_end - (description #>> '{b,0}')::integer,
                                       (description #>> '{b,1}')::integer), 'hex')
       END AS body
FROM held_entries held
CROSS JOIN LATERAL (SELECT (entry ->> 0)::integer + (entry ->> 1)::integer + 1 AS past_end) p
CROSS JOIN as_json(substr(data, (entry ->> 0)::integer + 1, (entry ->> 2)::integer)) description;

CREATE VIEW addresses AS
SELECT as_text(name) AS name, as_text(kind) AS kind, scheduled, ready,
       scheduled_bytes + ready_bytes AS bytes, as_time(next_due) AS next_due_at
FROM nodes;

CREATE VIEW subscriptions AS
SELECT as_text(n.name) AS topic, as_text(c.name) AS name, as_text(c.selector) AS selector, c.backlog
FROM cursors c JOIN nodes n ON n.id = c.node
WHERE n.kind = 'topic';
