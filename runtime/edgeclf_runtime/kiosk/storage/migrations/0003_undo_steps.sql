-- The actions that Undo can still revert, oldest first.
CREATE TABLE undo_steps (
    seq INTEGER PRIMARY KEY,
    action TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    -- For a change of classes, a JSON object that holds the inverse change.
    class_change TEXT
) STRICT;

CREATE INDEX deleted_items ON items (seq) WHERE deleted;
