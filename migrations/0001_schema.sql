-- No column holds a secret: only salts, and SHA-256 digests of values too long to guess.
-- Names are COLLATE "C", so that paging does not depend on the server's locale.

CREATE TABLE deployment (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- In the description of every token, to tell ours from another deployment's.
    id          uuid NOT NULL DEFAULT gen_random_uuid(),
    -- The last beat of any replica, and the first beat after the last gap.
    beat_at     timestamptz NOT NULL DEFAULT now(),
    awake_since timestamptz NOT NULL DEFAULT now(),
    -- The last renewal by anyone. Beats carry it here, so that renewals do not queue on this row.
    renewed_at  timestamptz NOT NULL DEFAULT now(),
    expiry_held boolean NOT NULL DEFAULT false,
    held_at     timestamptz
);
INSERT INTO deployment DEFAULT VALUES;

CREATE TABLE replicas (
    id         uuid PRIMARY KEY,
    host       text NOT NULL,
    version    text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    beat_at    timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE grants (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name        text COLLATE "C" NOT NULL,
    service     text COLLATE "C" NOT NULL,
    cluster     text COLLATE "C" NOT NULL,
    namespace   text,
    partition   text,
    node        text,
    node_prefix text,
    global      boolean NOT NULL,
    roles       text[] NOT NULL,
    policies    text[] NOT NULL,
    -- Rights are judged on a grant as it was read, so a write names the version that it judged.
    version     bigint NOT NULL DEFAULT 1,
    created_at  timestamptz NOT NULL DEFAULT now(),
    updated_at  timestamptz NOT NULL DEFAULT now(),
    -- A deleted grant stays while tokens refer to it, so that they can still be found and revoked by its name.
    deleted_at  timestamptz,
    CHECK ((node IS NULL) <> (node_prefix IS NULL))
);
CREATE UNIQUE INDEX grants_live_name ON grants (name) WHERE deleted_at IS NULL;
CREATE INDEX grants_name ON grants (name, id);
CREATE INDEX grants_service ON grants (service, name);

-- New whenever any grant is made, changed or deleted, so that a commit can tell whether the grants that a replica
-- remembers still hold. Random, as a count would repeat after a restore.
CREATE TABLE grants_revision (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    revision uuid NOT NULL DEFAULT gen_random_uuid()
);
INSERT INTO grants_revision DEFAULT VALUES;

CREATE FUNCTION revise_grants() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE grants_revision SET revision = DEFAULT;
    RETURN NULL;
END $$;

CREATE TRIGGER revise AFTER INSERT OR UPDATE ON grants FOR EACH ROW EXECUTE FUNCTION revise_grants();

-- An allocation's row is the lock for its tokens: none is handed out or queued for revocation without it.
CREATE TABLE allocations (
    id               text COLLATE "C" PRIMARY KEY,
    state            text COLLATE "C" NOT NULL DEFAULT 'pending',
    -- New whenever one of its tokens is replaced or given up. Random, as an ID can be used again.
    revision         uuid NOT NULL,
    -- Its current tokens, in the order of `tasks`.
    token_ids        uuid[] NOT NULL,
    tasks            jsonb NOT NULL,
    node             text COLLATE "C",
    -- Whom quotas and the hold rules count it for.
    owner            text COLLATE "C" NOT NULL,
    -- The Consul token that made it, if one did. Without one, `node` is an unverified label.
    creator_cluster  text,
    creator          uuid,
    lease_key_digest bytea NOT NULL,
    -- Both null if the caller brought its own lease key.
    lease_key_id     bytea,
    lease_key_salt   bytea,
    jwt_digest       bytea,
    -- Set if it was made through Consul's own login route.
    logout_digest    bytea,
    lease_ms         bigint,
    -- The end of the lease; without a lease, the expiry that Consul gave a token from its own login route.
    expires_at       timestamptz,
    pending_since    timestamptz DEFAULT now(),
    created_at       timestamptz NOT NULL DEFAULT now(),
    ended_at         timestamptz,
    end_reason       text,
    -- The lease ran out by itself, with no administrator's word: it counts towards the next hold.
    lapsed           boolean NOT NULL DEFAULT false,
    CHECK (CASE state
        WHEN 'pending' THEN ended_at IS NULL AND pending_since IS NOT NULL
        WHEN 'active' THEN ended_at IS NULL
        WHEN 'ended' THEN ended_at IS NOT NULL AND end_reason IS NOT NULL AND pending_since IS NULL
        ELSE false END)
);
CREATE INDEX allocations_state ON allocations (state, id) WHERE state <> 'pending';
CREATE INDEX allocations_owner ON allocations (owner) WHERE ended_at IS NULL;
CREATE INDEX allocations_expiry ON allocations (expires_at) WHERE ended_at IS NULL AND expires_at IS NOT NULL;
CREATE INDEX allocations_pending ON allocations (pending_since) WHERE pending_since IS NOT NULL;
CREATE INDEX allocations_ended ON allocations (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX allocations_lapsed ON allocations (ended_at) WHERE lapsed;
CREATE INDEX allocations_logout ON allocations (logout_digest) WHERE logout_digest IS NOT NULL;

-- No foreign key: a token must stay on record after its allocation is forgotten.
CREATE TABLE tokens (
    -- The accessor; for a login, the attempt's ID, as Consul picks that accessor itself.
    id             uuid PRIMARY KEY,
    state          text COLLATE "C" NOT NULL DEFAULT 'pending',
    -- Indexed in place of `state`, so that handing a token out changes no index.
    stage          text COLLATE "C" GENERATED ALWAYS AS (CASE state WHEN 'pending' THEN 'active' ELSE state END) STORED,
    allocation_id  text COLLATE "C" NOT NULL,
    task           text NOT NULL,
    node           text COLLATE "C",
    service        text COLLATE "C",
    -- "Gone" holds only for the place that was asked, so the place is kept.
    cluster        text COLLATE "C" NOT NULL,
    datacenter     text COLLATE "C" NOT NULL,
    namespace      text,
    partition      text,
    global         boolean NOT NULL,
    grant_id       bigint,
    grant_name     text,
    key_id         bytea,
    salt           bytea,
    auth_method    text,
    login_accessor uuid,
    -- Consul's own expiry, which only an auth method sets.
    expires_at     timestamptz,
    handed_out     boolean NOT NULL DEFAULT false,
    created_at     timestamptz NOT NULL DEFAULT now(),
    -- The revocation queue. A claim lapses by itself if its worker dies.
    queued_at      timestamptz,
    due_at         timestamptz,
    claim          uuid,
    claimed_until  timestamptz,
    failures       integer NOT NULL DEFAULT 0,
    last_error     text,
    revoked_at     timestamptz,
    CHECK (CASE state
        WHEN 'revoking' THEN due_at IS NOT NULL AND revoked_at IS NULL
        WHEN 'revoked' THEN due_at IS NULL AND revoked_at IS NOT NULL
        ELSE due_at IS NULL AND revoked_at IS NULL AND state = ANY ('{pending,active,missing}') END)
-- An update spares the indexes only if the row's new version fits on the same page.
) WITH (fillfactor = 65);
-- Lists are ordered by allocation, so each filter's index ends in it.
CREATE INDEX tokens_allocation ON tokens (allocation_id);
CREATE INDEX tokens_stage ON tokens (stage, allocation_id);
CREATE INDEX tokens_service ON tokens (service, allocation_id);
CREATE INDEX tokens_node ON tokens (node, allocation_id) WHERE node IS NOT NULL;
CREATE INDEX tokens_grant ON tokens (grant_id, allocation_id) WHERE grant_id IS NOT NULL;
CREATE INDEX tokens_cluster ON tokens (cluster, allocation_id) WHERE cluster <> 'default';
CREATE INDEX tokens_login ON tokens (login_accessor) WHERE login_accessor IS NOT NULL;
CREATE INDEX tokens_due ON tokens (cluster, datacenter, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tokens_queued ON tokens (cluster, queued_at) WHERE queued_at IS NOT NULL;
CREATE INDEX tokens_revoked ON tokens (cluster, datacenter, revoked_at) WHERE revoked_at IS NOT NULL;

-- Counting `tokens` would make status and every scrape as slow as the table is large. Triggers append the change that
-- each statement makes, so no writer waits for another, and a background loop folds the rows together.
CREATE TABLE token_counts (
    cluster   text COLLATE "C" NOT NULL,
    namespace text,
    partition text,
    key_id    bytea,
    state     text COLLATE "C" NOT NULL,
    n         bigint NOT NULL
);

CREATE FUNCTION count_tokens() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO token_counts
        SELECT cluster, namespace, partition, key_id, state, count(*) FROM new_rows GROUP BY 1, 2, 3, 4, 5;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO token_counts
        SELECT cluster, namespace, partition, key_id, state, -count(*) FROM old_rows GROUP BY 1, 2, 3, 4, 5;
    ELSE
        INSERT INTO token_counts
        SELECT cluster, namespace, partition, key_id, state, sum(n)
        FROM (SELECT cluster, namespace, partition, key_id, state, 1 AS n FROM new_rows
              UNION ALL SELECT cluster, namespace, partition, key_id, state, -1 FROM old_rows) AS changes
        GROUP BY 1, 2, 3, 4, 5 HAVING sum(n) <> 0;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER count_inserted AFTER INSERT ON tokens REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION count_tokens();
CREATE TRIGGER count_updated AFTER UPDATE ON tokens REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION count_tokens();
CREATE TRIGGER count_deleted AFTER DELETE ON tokens REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION count_tokens();

CREATE TABLE reconciliations (
    cluster      text COLLATE "C" PRIMARY KEY,
    -- Who runs a pass now. It lapses unless its holder extends it.
    holder       uuid,
    held_until   timestamptz NOT NULL DEFAULT now(),
    attempted_at timestamptz,
    -- The last whole pass. Only rows revoked before it began may be purged.
    datacenter   text COLLATE "C",
    started_at   timestamptz,
    finished_at  timestamptz,
    orphans      bigint NOT NULL DEFAULT 0
);

CREATE TABLE audit (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at            timestamptz NOT NULL DEFAULT now(),
    accessor_id   uuid,
    action        text NOT NULL,
    actor         text NOT NULL,
    allocation_id text COLLATE "C",
    service       text,
    node          text,
    grant_name    text COLLATE "C",
    detail        text
);
CREATE INDEX audit_allocation ON audit (allocation_id, id);
CREATE INDEX audit_grant ON audit (grant_name, id) WHERE allocation_id IS NULL;
