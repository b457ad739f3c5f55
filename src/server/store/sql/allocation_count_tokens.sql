-- allocation_count_tokens
-- How many of these allocations' tokens are live or lingering.
--   $1  the allocations' IDs
SELECT count(*) AS "count!"
FROM tokens
WHERE id = ANY(ARRAY(SELECT unnest(token_ids) FROM allocations WHERE id = ANY($1::text[])))
  AND (state IN ('pending', 'active', 'missing') OR queued_at > now()) IS TRUE;
