-- The rest of format 2: how a server that may lack commits is known.

-- PostgreSQL empties an unlogged table in a base backup, on a standby and after a crash. So while
-- this has its row, the server has every commit that was made.
CREATE UNLOGGED TABLE continuity (is_unbroken boolean PRIMARY KEY DEFAULT true);
INSERT INTO continuity DEFAULT VALUES;

-- When the lease was last renewed with continuity, if that waited for a standby. A server that was
-- running by then is such a standby, and no restored backup.
ALTER TABLE leases ADD replicated_at timestamptz;
