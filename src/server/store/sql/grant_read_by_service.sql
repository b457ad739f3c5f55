-- grant_read_by_service
-- The live grants for these services, and the revision of all grants at the same moment.
--   $1  the services
SELECT id, name, service, cluster, namespace, partition, node, node_prefix, global, roles, policies, version,
    created_at, updated_at, deleted_at, (SELECT revision FROM grants_revision) AS "grants_revision!"
FROM grants
WHERE service = ANY($1::text[]) AND (deleted_at IS NULL) IS TRUE
ORDER BY service;
