-- count_by_state
-- How many tokens are on record, by cluster, state and key.
SELECT cluster, state, key_id, sum(n)::bigint AS "count!"
FROM token_counts
GROUP BY cluster, state, key_id
HAVING sum(n) > 0;
