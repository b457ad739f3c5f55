-- lease_summarize_overdue
-- Of the leases that are overdue: the longest, and the latest time at which one of them was half over.
-- Both are null if there is none.
--   $1  the time to judge by
--   $2  only leases shorter than this many milliseconds count; null for all
SELECT max(lease_ms) AS longest_ms, max(expires_at - lease_ms / 2 * interval '1 ms') AS latest_half_time
FROM allocations
WHERE ended_at IS NULL AND expires_at < $1::timestamptz AND lease_ms IS NOT NULL
  AND (lease_ms < $2::bigint) IS NOT FALSE;
