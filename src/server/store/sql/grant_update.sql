-- grant_update
-- Changes the terms that can change. Returns no row if the grant has another version by now.
--   $1  the grant's ID    $2  the version that it must have
--   $3  the terms, as a JSON object with the fields named below
--   $4  the actor
WITH changed AS (
    UPDATE grants SET version = version + 1, updated_at = now(),
        (node, node_prefix, global, roles, policies) = (
            SELECT * FROM jsonb_to_record($3::jsonb) AS terms (
                node text, node_prefix text, global boolean, roles text[], policies text[]))
    WHERE id = $1::bigint AND version = $2::bigint
    RETURNING *
),
audited AS (
    INSERT INTO audit (action, actor, service, node, grant_name, detail)
    SELECT 'grant.updated', $4::text, service, node, name, json_strip_nulls(json_build_object(
        'cluster', cluster, 'namespace', namespace, 'partition', partition, 'node', node, 'node_prefix', node_prefix,
        'global', global, 'roles', roles, 'policies', policies))::text
    FROM changed
)
SELECT id, name, service, cluster, namespace, partition, node, node_prefix, global, roles, policies, version,
    created_at, updated_at, deleted_at, (SELECT revision FROM grants_revision) AS "grants_revision!"
FROM changed;
