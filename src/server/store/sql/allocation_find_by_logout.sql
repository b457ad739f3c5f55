-- allocation_find_by_logout
-- The allocation whose token has this digest. Only those from Consul's login route have one.
--   $1  the digest
SELECT id FROM allocations WHERE logout_digest = $1::bytea LIMIT 1;
