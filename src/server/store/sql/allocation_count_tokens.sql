-- allocation_count_tokens
-- How many live tokens these allocations have.
--   $1  the allocations' IDs
SELECT count(*) AS "count!"
FROM tokens
WHERE id = ANY(ARRAY(SELECT unnest(token_ids) FROM allocations WHERE id = ANY($1::text[])))
  AND (state IN ('pending', 'active', 'missing')) IS TRUE;
