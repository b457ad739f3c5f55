-- lease_count_silent_owners
-- Counts the owners that have a lease which is over or nearly over, or one that lapsed not long ago.
--   $1  the time to judge by
--   $2  a lease is nearly over if less than this is left of it,
--   $3  and also less than its length divided by this number
--   $4  how long ago a lease may have lapsed
SELECT count(*) AS "count!" FROM (
    SELECT owner FROM allocations
    WHERE ended_at IS NULL AND expires_at < $1::timestamptz + $2::interval
      AND expires_at < $1 + lease_ms / $3::bigint * interval '1 ms'
    UNION
    SELECT owner FROM allocations WHERE lapsed AND ended_at > $1 - $4::interval
) AS silent;
