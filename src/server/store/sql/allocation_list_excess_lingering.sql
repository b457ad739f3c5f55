-- allocation_list_excess_lingering
-- An owner's allocations whose tokens linger, leaving out the ones that were released last, up to a number of tokens.
--   $1  the owner
--   $2  that number
SELECT id, created_at, expires_at
FROM (
    SELECT id, created_at, expires_at, sum(cardinality(token_ids)) OVER (ORDER BY ended_at DESC, id) AS tokens_so_far
    FROM allocations
    WHERE owner = $1::text AND lingers_until > now()
) AS lingering
WHERE tokens_so_far > $2::bigint;
