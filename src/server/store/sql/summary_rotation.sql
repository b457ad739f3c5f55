-- summary_rotation
-- Of the live allocations: the oldest, the earliest rotation that was asked for, and how many are overdue for one.
--   $1  the age at which one is overdue, or null
--   $2  the time before which none is overdue by its age, or null
--   $3  the number at which each kind of overdue allocation stops being counted
SELECT
    (SELECT min(created_at) FROM allocations WHERE end_reason IS NULL) AS oldest_created_at,
    (SELECT min(rotate_at) FROM allocations WHERE end_reason IS NULL AND rotate_at IS NOT NULL) AS earliest_request,
    (SELECT count(*) FROM (
        (SELECT id FROM allocations
         WHERE end_reason IS NULL AND created_at < now() - $1::interval AND now() > $2::timestamptz
         ORDER BY created_at
         LIMIT $3::bigint)
        UNION
        (SELECT id FROM allocations WHERE end_reason IS NULL AND rotate_at < now() ORDER BY rotate_at LIMIT $3)
    ) AS overdue) AS "overdue!";
