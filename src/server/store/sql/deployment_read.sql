-- deployment_read
-- The deployment's one row, and the database's time.
SELECT id, clock_timestamp() AS "now!", beat_at AS last_heartbeat, awake_since AS up_since,
    renewed_at AS last_renewal, expiry_held, held_at AS hold_changed_at
FROM deployment;
