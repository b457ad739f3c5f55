-- allocation_give_up_pending
-- For locked allocations whose `pending` tokens are being given up. One that never handed anything out is forgotten,
-- so that its ID can be used again. Any other gets a new revision, so that no request in flight can activate it.
--   $1  the allocations' IDs
WITH forgotten AS (
    DELETE FROM allocations WHERE id = ANY($1::text[]) AND (state = 'pending') IS TRUE RETURNING token_ids
),
revised AS (
    UPDATE allocations SET revision = gen_random_uuid(), pending_since = NULL
    WHERE id = ANY($1) AND (state = 'active') IS TRUE
    RETURNING token_ids
)
SELECT token_ids AS "token_ids!", true AS "forgotten!" FROM forgotten
UNION ALL
SELECT token_ids, false FROM revised;
