-- grant_delete
-- Marks a grant as deleted. Returns no row if it has another version by now.
--   $1  the grant's ID    $2  the version that it must have
--   $3  the actor
WITH changed AS (
    UPDATE grants SET deleted_at = now(), version = version + 1
    WHERE id = $1::bigint AND version = $2::bigint
    RETURNING *
),
audited AS (
    INSERT INTO audit (action, actor, service, node, grant_name, detail)
    SELECT 'grant.deleted', $3::text, service, node, name, json_strip_nulls(json_build_object(
        'cluster', cluster, 'namespace', namespace, 'partition', partition, 'node', node, 'node_prefix', node_prefix,
        'global', global, 'roles', roles, 'policies', policies))::text
    FROM changed
)
SELECT id FROM changed;
