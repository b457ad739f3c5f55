-- grant_read_ids
-- Every grant on record that has had this name.
--   $1  the name
SELECT id, deleted_at IS NULL AS "is_live!" FROM grants WHERE name = $1::text;
