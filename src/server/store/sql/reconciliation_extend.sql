-- reconciliation_extend
--   $1  the cluster    $2  the run's ID    $3  how long the lock lasts from now
UPDATE reconciliations SET held_until = now() + $3::interval WHERE cluster = $1::text AND holder = $2::uuid;
