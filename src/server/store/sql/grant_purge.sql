-- grant_purge
-- Forgets deleted grants to which no token refers any more.
--   $1  how long ago they must have been deleted
--   $2  the most to forget
DELETE FROM grants WHERE id = ANY(ARRAY(
    SELECT id FROM grants g
    WHERE deleted_at < now() - $1::interval AND NOT EXISTS (SELECT FROM tokens WHERE grant_id = g.id OFFSET 0)
    LIMIT $2::bigint
    FOR UPDATE SKIP LOCKED));
