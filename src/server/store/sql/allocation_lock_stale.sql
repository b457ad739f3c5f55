-- allocation_lock_stale
-- Locks the allocations that have had `pending` tokens the longest, and skips those that another replica has locked.
--   $1  the tokens have been pending since before this time
--   $2  the most to lock
SELECT id FROM allocations
WHERE pending_since < $1::timestamptz
ORDER BY pending_since
LIMIT $2::bigint
FOR UPDATE SKIP LOCKED;
