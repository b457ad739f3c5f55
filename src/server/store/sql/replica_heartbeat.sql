-- replica_heartbeat
-- Notes that a replica is alive, and counts the live replicas, this one included.
--   $1  its ID    $2  its host    $3  its version    $4  when it started
--   $5  the last renewal that it served, or null
--   $6  the longest time between two heartbeats that is not an outage
--   $7  how long a replica counts as live
--   $8  the last migration that it knows
WITH heartbeat AS (
    UPDATE deployment SET beat_at = clock_timestamp(), renewed_at = greatest(renewed_at, $5::timestamptz),
        awake_since = CASE WHEN beat_at >= clock_timestamp() - $6::interval THEN awake_since ELSE clock_timestamp() END
),
present AS (
    INSERT INTO replicas (id, host, version, started_at, schema_version)
    VALUES ($1::uuid, $2::text, $3::text, $4::timestamptz, $8::bigint)
    ON CONFLICT (id) DO UPDATE SET beat_at = now()
)
SELECT count(*) + 1 AS "count!" FROM replicas WHERE id <> $1 AND beat_at > now() - $7::interval;
