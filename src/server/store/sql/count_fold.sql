-- count_fold
-- Folds the changes that the triggers have appended into one row for each count.
-- It does nothing if there is nothing to fold, or if another replica is at it.
WITH changes AS (
    DELETE FROM token_counts
    WHERE (SELECT count(*) > count(DISTINCT (cluster, namespace, partition, key_id, state)) FROM token_counts)
      AND (SELECT pg_try_advisory_xact_lock('token_counts'::regclass::bigint))
    RETURNING *
)
INSERT INTO token_counts
SELECT cluster, namespace, partition, key_id, state, sum(n)
FROM changes
GROUP BY cluster, namespace, partition, key_id, state
HAVING sum(n) <> 0;
