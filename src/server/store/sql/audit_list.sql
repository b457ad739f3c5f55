-- audit_list
-- A page of events. It is planned for its arguments, so the filters that are null and the unused order fall away.
--   $1  only the events of this allocation's tokens, or null
--   $2  only the changes to grants of this name, or null
--   $3  whether the newest come first
--   $4  the last ID of the page before, or null
--   $5  the size of the page
SELECT id, at, action, actor, allocation_id AS allocation, accessor_id, service, node, grant_name AS "grant", detail
FROM audit
WHERE ($1::text IS NULL OR allocation_id = $1)
  AND ($2::text IS NULL OR allocation_id IS NULL AND grant_name = $2)
  AND ($4::bigint IS NULL OR CASE WHEN $3::boolean THEN id < $4 ELSE id > $4 END)
ORDER BY CASE WHEN $3 THEN id END DESC, id
LIMIT $5::bigint;
