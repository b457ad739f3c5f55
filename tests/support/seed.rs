//! A large record, written straight into the tables: more rows than a test's Consul could hold.

use super::Postgres;

impl Postgres {
    /// Adds `rows` allocations of one token each, with their audit events. A fifth have been released and revoked, and
    /// the rest are active with leases. There are 20 to a node (`seed-0`...), over 50 services and grants of the same
    /// names (`svc-0`...). The tokens are not in Consul, so keep reconciling out of the way.
    pub async fn seed(&self, rows: usize) {
        self.execute(&format!(
            r#"
            INSERT INTO grants (name, service, cluster, node_prefix, global, roles, policies)
            SELECT 'svc-' || n, 'svc-' || n, 'default', 'seed-', false, '{{}}', '{{}}' FROM generate_series(0, 49) n;

            CREATE TEMPORARY TABLE seeds AS
            SELECT md5(n::text) AS id, lpad(to_hex(n), 32, '0')::uuid AS token, 'seed-' || n / 20 AS node,
                g.name AS service, g.id AS grant_id, CASE WHEN n % 500 < 100 THEN now() END AS ended_at
            FROM generate_series(0, {rows} - 1) n JOIN grants g ON g.name = 'svc-' || n % 50 ORDER BY 1;

            INSERT INTO allocations (id, state, revision, token_ids, tasks, node, owner, creator_cluster, creator,
                lease_key_digest, lease_ms, expires_at, pending_since, ended_at, end_reason)
            SELECT id, CASE WHEN ended_at IS NULL THEN 'active' ELSE 'ended' END, token, ARRAY[token],
                jsonb_build_array(jsonb_build_object('name', 'app', 'cluster', 'default', 'kind', 'connect-native:' || service)),
                node, 'node:' || node, 'default', token, sha256(id::bytea), 86400000,
                now() + interval '24 hours' - random() * interval '1 min', NULL, ended_at,
                CASE WHEN ended_at IS NOT NULL THEN 'released' END
            FROM seeds;

            INSERT INTO tokens (id, state, allocation_id, task, node, service, cluster, datacenter, global, grant_id,
                grant_name, key_id, salt, handed_out, revoked_at)
            SELECT token, CASE WHEN ended_at IS NULL THEN 'active' ELSE 'revoked' END, id, 'app', node, service,
                'default', 'dc1', false, grant_id, service, '\x0000000000000000', uuid_send(token), true, ended_at
            FROM seeds;

            -- The broker never inserts a token that is live already, so no trigger tallies these.
            DO $$ BEGIN
                IF to_regclass('tally_changes') IS NOT NULL THEN
                    INSERT INTO tally_changes
                    SELECT t.service, t.cluster, t.namespace, t.partition, t.grant_id, period,
                        sum(live_tokens), sum(issued), sum(revoked)
                    FROM tokens, tallies_of(tokens) t WHERE id IN (SELECT token FROM seeds)
                    GROUP BY 1, 2, 3, 4, 5, 6;
                END IF;
            END $$;

            INSERT INTO audit (action, actor, allocation_id, accessor_id, service, node, grant_name, cluster)
            SELECT 'token.issued', 'token:default:' || token, id, token, service, node, service, 'default' FROM seeds;
            "#
        ))
        .await;
    }
}

/// A full page, or a whole node's rows, of each list and filter over a seeded record.
pub const SEEDED_PAGES: [&str; 35] = [
    "/v1/allocations?after=8",
    "/v1/allocations?state=ended",
    "/v1/allocations?state=pending",
    "/v1/allocations?node=seed-77",
    "/v1/allocations?service=svc-7",
    "/v1/allocations?grant=svc-7",
    "/v1/tokens?after=8~00000000-0000-0000-0000-000000000000",
    "/v1/tokens?state=revoked",
    "/v1/tokens?state=missing",
    "/v1/tokens?state=pending",
    "/v1/tokens?node=seed-77",
    "/v1/tokens?service=svc-7",
    "/v1/tokens?grant=svc-7",
    "/v1/tokens?accessor_id=00000000-0000-0000-0000-000000000777",
    "/v1/grants",
    "/v1/grants?unused=true",
    "/v1/allocations?owner=me",
    "/v1/allocations?id=c4ca4238a0b923820dcc509a6f75849b",
    "/v1/allocations?service=svc-7&older_than=0s&leased=true",
    "/v1/tokens?held_at=2020-01-01T00:00:00Z",
    "/v1/tokens?service=svc-7&held_at=2999-01-01T00:00:00Z",
    "/v1/audit?service=svc-7",
    "/v1/audit?service=svc-7&newest_first=true&after=900",
    "/v1/audit?service=svc-7&since=2020-01-01T00:00:00Z&until=2999-01-01T00:00:00Z&after=900",
    "/v1/audit?node=seed-77",
    "/v1/audit?accessor_id=00000000-0000-0000-0000-000000000777",
    "/v1/audit?actor=00000000-0000-0000-0000-000000000777",
    "/v1/audit?action=grant.deleted",
    "/v1/audit?action=token.issued&newest_first=true",
    "/v1/audit?since=2999-01-01T00:00:00Z",
    "/v1/audit?until=2020-01-01T00:00:00Z&newest_first=true",
    "/v1/audit?since=2020-01-01T00:00:00Z&after=900",
    "/v1/audit?follow=true&after=900",
    "/v1/audit?newest_first=true",
    "/v1/audit?allocation=c4ca4238a0b923820dcc509a6f75849b",
];
