-- queue_unclaim
-- Hands back claimed tokens that were not tried. They keep their place in the queue.
--   $1  the rows' IDs
--   $2  the claim's ID
UPDATE tokens SET claim = NULL WHERE id = ANY($1::uuid[]) AND claim = $2::uuid;
