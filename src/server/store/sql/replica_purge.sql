-- replica_purge
-- Forgets replicas that died without leaving.
--   $1  how long they must have been silent
--   $2  the most to forget
DELETE FROM replicas WHERE id = ANY(ARRAY(
    SELECT id FROM replicas WHERE beat_at < now() - $1::interval LIMIT $2::bigint FOR UPDATE SKIP LOCKED));
