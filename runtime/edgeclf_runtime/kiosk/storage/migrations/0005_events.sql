-- The path of an item's image within a watched directory.
ALTER TABLE items ADD COLUMN file TEXT;

ALTER TABLE outbox RENAME TO mqtt_outbox;

-- One queue for each publisher, in the order of `seq`.
CREATE TABLE outbox (
    publisher TEXT NOT NULL,
    seq INTEGER NOT NULL,
    item INTEGER NOT NULL REFERENCES items,
    -- A JSON object, or NULL if the event is the item itself.
    correction TEXT,
    -- 1 while the queue skips the event, because the receiver rejected it.
    rejected INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (publisher, seq)
) STRICT, WITHOUT ROWID;

CREATE INDEX outbox_by_state ON outbox (publisher, rejected, seq);

INSERT INTO outbox (publisher, seq, item) SELECT 'mqtt', row_number() OVER (ORDER BY item), item FROM mqtt_outbox;

DROP TABLE mqtt_outbox;

-- A cache of the watched files that have been sorted, so that a restart does not read them again.
CREATE TABLE watched_files (name BLOB PRIMARY KEY, version INTEGER NOT NULL) STRICT, WITHOUT ROWID;
