-- Format 2. ../0002_additions.sql explains what both back ends have.

-- For each scope, one row for the log (lane 0) and one for the other tables: the number of its last
-- commit, and the token of the lease's holder.
-- While a snapshot is open, as that of pg_dump is, every version of a row is kept. The number is in
-- the key so that a commit finds the latest version without passing all the others.
CREATE TABLE last_commits (
    scope  bigint,
    lane   bigint,
    number bigint,
    token  bigint NOT NULL,
    PRIMARY KEY (scope, lane, number)
) WITH (autovacuum_vacuum_cost_delay = 0);
INSERT INTO last_commits SELECT scope, lane, 0, 0 FROM leases, generate_series(0, 1) lane;
ALTER TABLE leases DROP commits;

-- The last statement of every commit. It fails, so that the COMMIT behind it rolls back.
DROP FUNCTION count_commit;
CREATE FUNCTION count_commit(bigint, bigint, bigint, bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE last_commits SET number = $4 WHERE scope = $1 AND lane = $2 AND token = $3 AND number = $4 - 1;
    IF NOT FOUND THEN
        RAISE 'the lease has passed to another node' USING ERRCODE = 'DQ001';
    END IF;
END $$;

-- `written_as` names the table and the transaction that wrote the row. Loading a dump changes both.
CREATE TABLE numbering (sequence_base bigint NOT NULL, checksum bigint, written_as text NOT NULL);
INSERT INTO numbering VALUES (0, 1871162585, 'numbering'::regclass::oid || '/' || pg_current_xact_id()::xid);

CREATE TABLE annotations (
    subscription bigint,
    place        bigint,
    added        bytea NOT NULL,
    checksum     bigint,
    PRIMARY KEY (subscription, place)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);

-- PostgreSQL empties an unlogged table in a base backup, on a standby and after a crash. So while
-- this has its row, the server has every commit that was made.
CREATE UNLOGGED TABLE continuity (is_unbroken boolean PRIMARY KEY DEFAULT true);
INSERT INTO continuity DEFAULT VALUES;

-- When the lease was last renewed with continuity, if that waited for a standby. A server that was
-- running by then is such a standby, and no restored backup.
ALTER TABLE leases ADD replicated_at timestamptz;

-- The frames that the tables lack. Each is deleted by the transaction that applies it.
CREATE TABLE log (number bigint PRIMARY KEY, edits bytea NOT NULL)
WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE log ALTER edits SET STORAGE EXTERNAL;

-- The last frame that they have. The log holds exactly those after it, up to its lane's last commit.
CREATE TABLE log_position (applied bigint NOT NULL);
INSERT INTO log_position VALUES (0);

ALTER TABLE redo RENAME TO format1_redo;
ALTER TABLE inbox RENAME TO format1_inbox;
CREATE TABLE format1_lingered (address bigint PRIMARY KEY, block bigint NOT NULL);
INSERT INTO format1_lingered SELECT id, last_lingered FROM nodes WHERE last_lingered > 0;
INSERT INTO format1_lingered VALUES (0, 0);

CREATE TABLE totals (
    address         bigint PRIMARY KEY,
    has_producers   bigint NOT NULL,
    lane_lengths    bytea NOT NULL,
    ready           bigint NOT NULL,
    ready_bytes     bigint NOT NULL,
    released_time   bigint,
    scheduled       bigint NOT NULL,
    scheduled_bytes bigint NOT NULL,
    next_due        bigint,
    checksum        bigint
) WITH (fillfactor = 50);
INSERT INTO totals
SELECT id, has_producers, lane_lengths, ready, ready_bytes, released_time, scheduled,
       scheduled_bytes, next_due
FROM nodes;

CREATE TABLE backlogs (subscription bigint PRIMARY KEY, backlog bigint NOT NULL, checksum bigint)
WITH (fillfactor = 50);
INSERT INTO backlogs SELECT id, backlog FROM cursors;

ALTER TABLE nodes RENAME TO stored_addresses;
ALTER TABLE cursors RENAME TO stored_subscriptions;
ALTER INDEX cursors_by_node RENAME TO subscriptions_by_address;
ALTER TABLE stored_subscriptions RENAME node TO address;
ALTER TABLE ready_blocks RENAME node TO address;
ALTER TABLE scheduled_blocks RENAME node TO address;
ALTER TABLE schedule_ids RENAME node TO address;
ALTER TABLE producers RENAME node TO address;
ALTER TABLE seen_ids RENAME node TO address;
ALTER TABLE histories RENAME cursor TO subscription;
ALTER TABLE blocks RENAME seals TO checksums;
ALTER TABLE damaged_blocks RENAME seals TO checksums;

ALTER TABLE producers
    ADD forget_at bigint NOT NULL DEFAULT extract(epoch FROM now() + interval '30 days')::bigint * 1000;
ALTER TABLE producers ALTER forget_at DROP DEFAULT;
CREATE INDEX producers_by_age ON producers (forget_at);

ALTER TABLE id_counter ADD checksum bigint;
ALTER TABLE stored_addresses ADD checksum bigint;
ALTER TABLE stored_subscriptions ADD checksum bigint;
ALTER TABLE ready_blocks ADD checksum bigint;
ALTER TABLE spans ADD checksum bigint;
ALTER TABLE histories ADD checksum bigint;
ALTER TABLE scheduled_blocks ADD checksum bigint;
ALTER TABLE schedule_ids ADD checksum bigint;
ALTER TABLE controls ADD checksum bigint;
ALTER TABLE orphans ADD checksum bigint;
ALTER TABLE producers ADD checksum bigint;
ALTER TABLE seen_ids ADD checksum bigint;

CREATE TABLE id_changes (id bigint PRIMARY KEY, lap bigint NOT NULL, changes bytea NOT NULL, checksum bigint)
WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE id_changes ALTER changes SET STORAGE EXTERNAL;
CREATE TABLE id_sweep (lap bigint NOT NULL, address bigint, hash bytea, checksum bigint);
INSERT INTO id_sweep VALUES (0);

CREATE TABLE bodies (id bigint PRIMARY KEY, data bytea NOT NULL)
WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE bodies ALTER data SET STORAGE EXTERNAL;
ALTER TABLE blocks ADD body bigint;
CREATE INDEX blocks_by_body ON blocks (body) WHERE body IS NOT NULL;
CREATE FUNCTION release_body() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM bodies WHERE id = old.body AND NOT EXISTS (SELECT FROM blocks WHERE body = old.body);
    RETURN NULL;
END $$;
CREATE TRIGGER release_body AFTER DELETE ON blocks
FOR EACH ROW WHEN (old.body IS NOT NULL) EXECUTE FUNCTION release_body();

CREATE VIEW whole_blocks AS
SELECT id, checksums, entries,
       CASE WHEN body IS NULL THEN data ELSE (SELECT data FROM bodies WHERE id = b.body) END AS data,
       body
FROM blocks b;

-- The views are replaced, not dropped, so that their grants and what depends on them stay.
ALTER VIEW held_entries RENAME node TO address_id;
CREATE OR REPLACE VIEW held_entries AS
SELECT a.id AS address_id, as_text(a.name) AS address, as_text(a.kind) AS kind, 'ready' AS state,
       p.place, e.entry, b.data
FROM stored_addresses a
JOIN ready_blocks r ON r.address = a.id
JOIN whole_blocks b ON b.id = r.block
CROSS JOIN json_array_elements(as_json(b.entries)) WITH ORDINALITY e (entry, number)
CROSS JOIN LATERAL (SELECT r.first_place + e.number - 1 AS place) p
WHERE NOT coalesce((
    SELECT s.last_word >= (p.place >> 6) AND ((s.bits >> (p.place & 63)::integer) & 1) = 1
    FROM spans s
    WHERE s.owner = a.id AND s.kind = 0 AND s.first_word <= (p.place >> 6)
    ORDER BY s.first_word DESC LIMIT 1), false)
UNION ALL
SELECT a.id, as_text(a.name), as_text(a.kind), 'scheduled', NULL, e.entry, b.data
FROM scheduled_blocks s
JOIN stored_addresses a ON a.id = s.address
JOIN whole_blocks b ON b.id = s.block
CROSS JOIN json_array_elements(as_json(b.entries)) WITH ORDINALITY e (entry, number)
WHERE ((s.pending >> (e.number - 1)::integer) & 1) = 1;

CREATE OR REPLACE VIEW addresses AS
SELECT as_text(a.name) AS name, as_text(a.kind) AS kind, t.scheduled, t.ready,
       t.scheduled_bytes + t.ready_bytes AS bytes, as_time(t.next_due) AS next_due_at
FROM stored_addresses a JOIN totals t ON t.address = a.id;

CREATE OR REPLACE VIEW subscriptions AS
SELECT as_text(a.name) AS topic, as_text(s.name) AS name, as_text(s.selector) AS selector,
       coalesce(b.backlog, 0) AS backlog
FROM stored_subscriptions s
JOIN stored_addresses a ON a.id = s.address
LEFT JOIN backlogs b ON b.subscription = s.id
WHERE a.kind = 'topic';

ALTER TABLE stored_addresses
    DROP has_producers, DROP lane_lengths, DROP ready_bytes, DROP ready, DROP released_time,
    DROP scheduled, DROP scheduled_bytes, DROP next_due, DROP last_lingered;
ALTER TABLE stored_subscriptions DROP backlog;
