-- lease_count_owners
-- Counts the owners that have a lease.
--   $1  the number at which the count stops
SELECT count(*) AS "count!" FROM (
    SELECT DISTINCT owner FROM allocations
    WHERE ended_at IS NULL AND (state = 'active' AND lease_ms IS NOT NULL) IS TRUE
    ORDER BY owner
    LIMIT $1::bigint
) AS owners;
