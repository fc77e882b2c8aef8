-- Format 2. Its blocks and redo rows can hold what a reader of format 1 would misread.
-- All that format 1 stored keeps its meaning.

-- A ready message's sequence number is `sequence_base` plus its position in its address. A restore
-- raises that and the counter of ids to the time in microseconds, past all that were given out.
CREATE TABLE numbering (sequence_base INTEGER NOT NULL);
INSERT INTO numbering VALUES (0);
