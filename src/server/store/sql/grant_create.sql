-- grant_create
-- Makes a grant. Returns no row if a live grant has the name.
--   $1  the name
--   $2  the terms, as a JSON object with the fields named below
--   $3  the actor
WITH changed AS (
    INSERT INTO grants (name, service, cluster, namespace, partition, node, node_prefix, global, roles, policies)
    SELECT $1::text, * FROM jsonb_to_record($2::jsonb) AS terms (
        service text, cluster text, namespace text, partition text, node text, node_prefix text, global boolean,
        roles text[], policies text[])
    ON CONFLICT (name) WHERE deleted_at IS NULL DO NOTHING
    RETURNING *
),
audited AS (
    INSERT INTO audit (action, actor, service, node, grant_name, detail)
    SELECT 'grant.created', $3::text, service, node, name, json_strip_nulls(json_build_object(
        'cluster', cluster, 'namespace', namespace, 'partition', partition, 'node', node, 'node_prefix', node_prefix,
        'global', global, 'roles', roles, 'policies', policies))::text
    FROM changed
)
SELECT id, name, service, cluster, namespace, partition, node, node_prefix, global, roles, policies, version,
    created_at, updated_at, deleted_at, (SELECT revision FROM grants_revision) AS "grants_revision!"
FROM changed;
