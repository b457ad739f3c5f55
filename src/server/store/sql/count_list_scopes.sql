-- count_list_scopes
-- The scopes in which a cluster has tokens on record.
--   $1  the cluster
SELECT namespace, partition FROM token_counts WHERE cluster = $1::text GROUP BY namespace, partition HAVING sum(n) > 0;
