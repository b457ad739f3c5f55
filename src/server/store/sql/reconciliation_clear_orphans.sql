-- reconciliation_clear_orphans
--   $1  the cluster
UPDATE reconciliations SET orphans = 0 WHERE cluster = $1::text;
