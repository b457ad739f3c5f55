-- allocation_lock
-- Locks those of these allocations that have not ended. Every replica locks in the same order.
--   $1  the allocations' IDs
SELECT id, revision, created_at, expires_at, token_ids
FROM allocations
WHERE id = ANY($1::text[]) AND state <> 'ended'
ORDER BY id
FOR UPDATE;
