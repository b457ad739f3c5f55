-- queue_add
-- Queues live tokens for deletion, and counts them. Their allocation must be locked.
--   $1  the rows' IDs
--   $2  the states that they may be in
--   $3  the audit action    $4  the actor
--   $5  how long those that were handed out linger
WITH changed AS (
    UPDATE tokens SET state = 'revoking',
        queued_at = CASE WHEN handed_out THEN now() + $5::interval ELSE now() END,
        due_at = CASE WHEN handed_out THEN now() + $5 ELSE now() END
    WHERE id = ANY($1::uuid[]) AND (state = ANY($2::text[])) IS TRUE
    RETURNING *
),
audited AS (
    INSERT INTO audit (action, actor, allocation_id, accessor_id, service, node, grant_name)
    SELECT $3::text, $4::text, allocation_id,
        CASE WHEN auth_method IS NULL THEN id ELSE login_accessor END, service, node, grant_name
    FROM changed
)
SELECT count(*) AS "count!" FROM changed;
