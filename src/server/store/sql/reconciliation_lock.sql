-- reconciliation_lock
-- Takes a cluster's lock if nobody has it and a run is due. The column `holder` names the run that has the lock.
--   $1  the cluster    $2  the run's ID    $3  how long the lock lasts
--   $4  how long ago the last whole run must have ended
--   $5  how long ago the last run, whole or not, must have begun
UPDATE reconciliations SET holder = $2::uuid, held_until = now() + $3::interval, attempted_at = now()
WHERE cluster = $1::text AND held_until <= now()
  AND (finished_at + $4::interval > now()) IS NOT TRUE
  AND (attempted_at + $5::interval > now()) IS NOT TRUE
RETURNING now() AS "at!";
