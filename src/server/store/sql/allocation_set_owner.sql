-- allocation_set_owner
-- Names the owners of allocations of logins, now that Consul has said who logged in.
--   $1  the allocations' IDs
--   $2  the revision that each must have
--   $3  the owner of each
UPDATE allocations SET owner = ($3::text[])[array_position($2::uuid[], revision)]
WHERE id = ANY(ARRAY(
    SELECT id FROM allocations WHERE id = ANY($1::text[]) AND revision = ANY($2) ORDER BY id FOR UPDATE));
