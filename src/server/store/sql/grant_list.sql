-- grant_list
-- A page of live grants, by name. It is planned for its arguments, so a filter that is null falls away.
--   $1  the service, or null
--   $2  the last name of the page before, or ''
--   $3  the size of the page
SELECT id, name, service, cluster, namespace, partition, node, node_prefix, global, roles, policies, version,
    created_at, updated_at, deleted_at, (SELECT revision FROM grants_revision) AS "grants_revision!"
FROM grants
WHERE deleted_at IS NULL AND ($1::text IS NULL OR service = $1) AND name > $2::text
ORDER BY name
LIMIT $3::bigint;
