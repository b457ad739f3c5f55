-- catalog_list_tokens
-- The tokens on one node that may be in Consul, and can write one service or its sidecar.
--   $1  node    $2  service    $3  cluster    $4  namespace, or null    $5  partition, or null
SELECT allocation_id, state, CASE WHEN queued_at > clock_timestamp() THEN queued_at END AS lingers_until
FROM tokens
WHERE node = $1::text
  AND ((service IN ($2::text, $2 || '-sidecar-proxy') OR service || '-sidecar-proxy' = $2) AND cluster = $3::text
      AND coalesce(namespace, 'default') = coalesce($4::text, 'default')
      AND coalesce(partition, 'default') = coalesce($5::text, 'default')
      AND state <> 'revoked') IS TRUE;
