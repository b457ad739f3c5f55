-- queue_postpone
-- Hands back claimed tokens whose deletion failed, each with a time for its next try.
--   $1  the rows' IDs
--   $2  the claim's ID
--   $3  how long each waits
--   $4  the error of each
UPDATE tokens SET claim = NULL,
    failures = least(failures, 1000000) + 1, -- capped, so that it cannot overflow
    due_at = now() + ($3::interval[])[array_position($1::uuid[], id)],
    last_error = ($4::text[])[array_position($1, id)]
WHERE id = ANY($1) AND claim = $2::uuid;
