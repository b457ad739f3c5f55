-- catalog_claim
-- Takes the removals that have been due the longest, by putting them off for as long as the claim lasts.
--   $1  cluster    $2  datacenter
--   $3  how long the claim lasts
--   $4  the most to take
UPDATE catalog_removals SET due_at = now() + $3::interval
WHERE id = ANY(ARRAY(
    SELECT id FROM catalog_removals
    WHERE cluster = $1::text AND datacenter = $2::text AND due_at <= now()
    ORDER BY due_at
    LIMIT $4::bigint
    FOR UPDATE SKIP LOCKED))
RETURNING id, cluster, datacenter, namespace, partition, node, service;
