-- token_close_refused
-- Marks logins that Consul refused as `revoked`. There is nothing to delete, but their allocation still shows them.
--   $1  the rows' IDs
UPDATE tokens SET state = 'revoked', revoked_at = now() WHERE id = ANY($1::uuid[]) AND (state = 'pending') IS TRUE;
