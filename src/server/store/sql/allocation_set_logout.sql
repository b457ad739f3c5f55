-- allocation_set_logout
-- For an allocation from Consul's login route, notes the two ways in which it ends.
--   $1  the allocation's ID
--   $2  the revision that it must have
--   $3  the digest by which its token is recognized at logout
--   $4  when Consul expires its token, or null
UPDATE allocations SET logout_digest = $3::bytea, expires_at = $4::timestamptz
WHERE id = $1::text AND revision = $2::uuid;
