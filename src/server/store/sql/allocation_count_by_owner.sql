-- allocation_count_by_owner
-- Two answers in one round trip: each owner's number of live tokens, and, with a null count, each ID that is taken.
--   $1  the owners
--   $2  the allocations' IDs
SELECT owner AS "name!", sum(cardinality(token_ids)) AS live_tokens
FROM allocations
WHERE owner = ANY($1::text[]) AND ended_at IS NULL
GROUP BY owner
UNION ALL
SELECT id, NULL FROM allocations WHERE id = ANY($2::text[]);
