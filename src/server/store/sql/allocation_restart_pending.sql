-- allocation_restart_pending
-- Starts a `pending` allocation's time-out again.
--   $1  the allocation's ID
--   $2  the revision that it must have
UPDATE allocations SET pending_since = now()
WHERE id = $1::text AND revision = $2::uuid AND (state = 'pending') IS TRUE;
