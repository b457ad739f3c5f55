-- Delayed release, rotation, stale tokens, and clearing the catalog after a revocation.
-- It only adds, and every new column has a default, so replicas that know only 0001 keep running.

ALTER TABLE allocations
    -- Its node showed a token of its own. A token that came through a grant proves the same.
    ADD COLUMN node_proven   boolean NOT NULL DEFAULT false,
    -- When someone has asked for it to be rotated. The time that follows from its age is not stored.
    ADD COLUMN rotate_at     timestamptz,
    -- After a delayed release, when its tokens are deleted. Their `queued_at` and `due_at` lie that far ahead too.
    ADD COLUMN lingers_until timestamptz;
-- These two say `end_reason` where the others say `ended_at`, so that no other statement can pick them.
CREATE INDEX allocations_created ON allocations (created_at) WHERE end_reason IS NULL;
CREATE INDEX allocations_rotation ON allocations (rotate_at) WHERE end_reason IS NULL AND rotate_at IS NOT NULL;
CREATE INDEX allocations_lingering ON allocations (owner, lingers_until) WHERE lingers_until IS NOT NULL;

ALTER TABLE deployment
    -- The `max_token_age` of the replica that started last, and since when it has had that value.
    ADD COLUMN max_token_age       interval,
    ADD COLUMN max_token_age_since timestamptz NOT NULL DEFAULT now();

-- The last migration that a replica knows.
ALTER TABLE replicas ADD COLUMN schema_version bigint NOT NULL DEFAULT 1;

-- When its roles, policies or `global` last changed. A trigger keeps it, so that older replicas do too.
ALTER TABLE grants ADD COLUMN rights_changed_at timestamptz;

-- Earlier changes are taken from the audit trail, as far as that goes back.
UPDATE grants g SET rights_changed_at = changes.at
FROM (
    SELECT grant_name, max(at) AS at
    FROM (
        SELECT grant_name, at, action, rights, lag(rights) OVER (PARTITION BY grant_name ORDER BY id) AS rights_before
        FROM audit, LATERAL (
            SELECT jsonb_build_array(detail::jsonb -> 'global', detail::jsonb -> 'roles', detail::jsonb -> 'policies')
            OFFSET 0) AS terms (rights)
        WHERE allocation_id IS NULL AND grant_name IS NOT NULL) AS events
    WHERE action = 'grant.updated' AND rights <> rights_before
    GROUP BY grant_name) AS changes
WHERE g.name = changes.grant_name AND g.deleted_at IS NULL AND changes.at >= g.created_at;

CREATE FUNCTION note_changed_rights() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The order of roles and policies means nothing.
    IF NOT (NEW.global = OLD.global AND NEW.roles @> OLD.roles AND NEW.roles <@ OLD.roles
            AND NEW.policies @> OLD.policies AND NEW.policies <@ OLD.policies) THEN
        NEW.rights_changed_at = clock_timestamp();
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER note_changed_rights BEFORE UPDATE ON grants FOR EACH ROW EXECUTE FUNCTION note_changed_rights();

-- Whether a live token that came through this grant is stale: the grant would not give the same token now.
CREATE FUNCTION is_stale(g grants, token_state text, token_node text, token_created_at timestamptz) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT token_state IN ('pending', 'active', 'missing') AND (
        g.deleted_at IS NOT NULL
        OR (g.rights_changed_at > token_created_at) IS TRUE
        OR (g.node = token_node COLLATE "C" OR starts_with(token_node COLLATE "C", g.node_prefix)) IS NOT TRUE)
$$;

-- The services that a revocation may have left in Consul's catalog, each on one node.
CREATE TABLE catalog_removals (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster       text COLLATE "C" NOT NULL,
    datacenter    text COLLATE "C" NOT NULL,
    namespace     text,
    partition     text,
    node          text COLLATE "C" NOT NULL,
    service       text COLLATE "C" NOT NULL,
    -- One of the revoked allocations, for the audit trail.
    allocation_id text COLLATE "C" NOT NULL,
    -- A removal that must be made again, once a lingering token is gone, has that time here.
    created_at    timestamptz NOT NULL DEFAULT now(),
    -- A worker puts this off while it has the row, so that the row comes back if the worker dies.
    due_at        timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX catalog_removals_due ON catalog_removals (cluster, datacenter, due_at);
CREATE INDEX catalog_removals_created ON catalog_removals (created_at);
