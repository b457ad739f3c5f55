-- token_read
--   $1  the rows' IDs
SELECT id, state, allocation_id, task, node, service, cluster, datacenter, namespace, partition, global, grant_id,
    grant_name, key_id, salt, auth_method, login_accessor, (expires_at < now()) IS TRUE AS "expired!", created_at,
    failures, last_error
FROM tokens
WHERE id = ANY($1::uuid[]);
