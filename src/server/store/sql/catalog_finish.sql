-- catalog_finish
-- Forgets a removal, and writes an audit event if there is something to tell.
--   $1  the removal's ID
--   $2  the audit action, or null    $3  the actor    $4  the event's detail, or null
WITH finished AS (DELETE FROM catalog_removals WHERE id = $1::bigint RETURNING *)
INSERT INTO audit (action, actor, allocation_id, service, node, detail)
SELECT $2::text, $3::text, allocation_id, service, node, $4::text FROM finished WHERE $2 IS NOT NULL;
