-- catalog_list_tokens
-- The tokens of one service on one node that may be in Consul, apart from those that only linger.
--   $1  node    $2  service    $3  cluster    $4  namespace, or null    $5  partition, or null
SELECT allocation_id, state
FROM tokens
WHERE node = $1::text
  AND (service = $2::text AND cluster = $3::text
      AND coalesce(namespace, 'default') = coalesce($4::text, 'default')
      AND coalesce(partition, 'default') = coalesce($5::text, 'default')
      AND state <> 'revoked' AND (queued_at > clock_timestamp()) IS NOT TRUE) IS TRUE;
