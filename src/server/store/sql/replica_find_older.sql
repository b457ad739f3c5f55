-- replica_find_older
-- A live replica that does not know a migration, if there is one.
--   $1  the migration's version
--   $2  how long a replica counts as live
SELECT id FROM replicas WHERE schema_version < $1::bigint AND beat_at > now() - $2::interval LIMIT 1;
