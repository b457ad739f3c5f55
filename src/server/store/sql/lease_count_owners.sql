-- lease_count_owners
-- Counts the owners that have a lease. It steps from each owner to the next in the index, and so reads one row of each.
--   $1  the number at which the count stops
WITH RECURSIVE owners AS (
    SELECT '' COLLATE "C" AS owner
    UNION ALL
    SELECT (
        SELECT owner FROM allocations
        WHERE ended_at IS NULL AND owner > previous.owner AND (state = 'active' AND lease_ms IS NOT NULL) IS TRUE
        ORDER BY owner
        LIMIT 1)
    FROM owners AS previous
    WHERE previous.owner IS NOT NULL
)
SELECT count(*) AS "count!" FROM (SELECT FROM owners WHERE owner > '' LIMIT $1::bigint) AS counted;
