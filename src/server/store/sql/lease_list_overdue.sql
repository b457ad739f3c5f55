-- lease_list_overdue
-- The leases that have been overdue the longest.
--   $1  the time to judge by
--   $2  only leases shorter than this many milliseconds count; null for all
--   $3  the most to return
SELECT id, created_at, expires_at
FROM allocations
WHERE ended_at IS NULL AND expires_at < $1::timestamptz AND lease_ms IS NOT NULL
  AND (lease_ms < $2::bigint) IS NOT FALSE
ORDER BY expires_at
LIMIT $3::bigint;
