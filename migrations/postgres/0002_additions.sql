-- Format 2. ../0002_additions.sql explains what both back ends have.

-- One row for each scope: the number of its last commit, and the token of the lease's holder.
-- While a snapshot is open, as that of pg_dump is, every version of a row is kept. The number is in
-- the key so that a commit finds the latest version without passing all the others.
CREATE TABLE last_commits (
    scope  bigint,
    number bigint,
    token  bigint NOT NULL,
    PRIMARY KEY (scope, number)
) WITH (autovacuum_vacuum_cost_delay = 0);
INSERT INTO last_commits SELECT scope, commits, token FROM leases;
ALTER TABLE leases DROP commits;

-- The last statement of every commit. It fails, so that the COMMIT behind it rolls back.
DROP FUNCTION count_commit;
CREATE FUNCTION count_commit(bigint, bigint, bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE last_commits SET number = $3 WHERE scope = $1 AND token = $2 AND number = $3 - 1;
    IF NOT FOUND THEN
        RAISE 'the lease has passed to another node' USING ERRCODE = 'DQ001';
    END IF;
END $$;

-- `written_as` names the table and the transaction that wrote the row. Loading a dump changes both.
CREATE TABLE numbering (sequence_base bigint NOT NULL, written_as text NOT NULL);
INSERT INTO numbering VALUES (0, 'numbering'::regclass::oid || '/' || pg_current_xact_id()::xid);

CREATE TABLE annotations (
    cursor bigint,
    place  bigint,
    added  bytea NOT NULL,
    PRIMARY KEY (cursor, place)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);

-- PostgreSQL empties an unlogged table in a base backup, on a standby and after a crash. So while
-- this has its row, the server has every commit that was made.
CREATE UNLOGGED TABLE continuity (is_unbroken boolean PRIMARY KEY DEFAULT true);
INSERT INTO continuity DEFAULT VALUES;

-- When the lease was last renewed with continuity, if that waited for a standby. A server that was
-- running by then is such a standby, and no restored backup.
ALTER TABLE leases ADD replicated_at timestamptz;
