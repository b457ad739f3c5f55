-- reconciliation_finish
-- Records a whole run, and gives the lock back.
--   $1  the cluster    $2  the run's ID
--   $3  the datacenter that was compared    $4  how many orphans it has
UPDATE reconciliations SET holder = NULL, held_until = now(), started_at = attempted_at, finished_at = now(),
    datacenter = $3::text, orphans = $4::bigint
WHERE cluster = $1::text AND holder = $2::uuid;
