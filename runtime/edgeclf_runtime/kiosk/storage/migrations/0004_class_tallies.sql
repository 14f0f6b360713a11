ALTER TABLE classes ADD COLUMN hidden INTEGER NOT NULL DEFAULT 0;

-- A person's label, or else a sure prediction. NULL if the class is unknown.
ALTER TABLE items ADD COLUMN final_label TEXT AS (coalesce(human_label, iif(sure, label, NULL)));

-- Running totals of the items whose class is known, by stored name. `tallies` counts all the items.
CREATE TABLE class_tallies (
    day TEXT NOT NULL,
    label TEXT NOT NULL,
    items INTEGER NOT NULL,
    PRIMARY KEY (day, label)
) STRICT, WITHOUT ROWID;

INSERT INTO class_tallies
SELECT day, final_label, count(*) FROM items WHERE final_label IS NOT NULL AND NOT deleted GROUP BY 1, 2;

CREATE TRIGGER count_class_of_new_item AFTER INSERT ON items
WHEN new.final_label IS NOT NULL AND NOT new.deleted BEGIN
    INSERT INTO class_tallies VALUES (new.day, new.final_label, 1) ON CONFLICT DO UPDATE SET items = items + 1;
END;

CREATE TRIGGER count_class_of_changed_item AFTER UPDATE OF human_label, deleted ON items BEGIN
    UPDATE class_tallies SET items = items - 1 WHERE day = old.day AND label = old.final_label AND NOT old.deleted;
    INSERT INTO class_tallies
    SELECT new.day, new.final_label, 1 WHERE new.final_label IS NOT NULL AND NOT new.deleted
    ON CONFLICT DO UPDATE SET items = items + 1;
END;
