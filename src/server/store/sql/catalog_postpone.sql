-- catalog_postpone
--   $1  the removal's ID
--   $2  how long it waits
UPDATE catalog_removals SET due_at = now() + $2::interval WHERE id = $1::bigint;
