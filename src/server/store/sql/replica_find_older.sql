-- replica_find_older
-- A replica that does not know a migration, if there is one. One that has fallen silent counts until it is purged, as
-- it may only have stalled.
--   $1  the migration's version
SELECT id FROM replicas WHERE schema_version < $1::bigint LIMIT 1;
