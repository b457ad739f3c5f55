-- reconciliation_unlock
-- Gives the lock back after a run that failed.
--   $1  the cluster    $2  the run's ID
UPDATE reconciliations SET holder = NULL, held_until = now() WHERE cluster = $1::text AND holder = $2::uuid;
