-- replica_list
-- The live replicas, oldest first.
--   $1  how long a replica counts as live
SELECT id, host, version, started_at FROM replicas WHERE beat_at > now() - $1::interval ORDER BY started_at;
