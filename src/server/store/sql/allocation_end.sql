-- allocation_end
-- Ends locked allocations.
--   $1  their IDs
--   $2  the reason
--   $3  whether their leases ran out with no administrator's word
--   $4  how long their tokens linger
UPDATE allocations
SET state = 'ended', end_reason = $2::text, lapsed = $3::boolean, ended_at = now(), pending_since = NULL,
    lingers_until = CASE WHEN $4::interval > '0' THEN now() + $4 END
WHERE id = ANY($1::text[]);
