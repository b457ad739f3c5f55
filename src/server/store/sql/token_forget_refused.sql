-- token_forget_refused
-- Forgets logins that Consul refused, which made no token.
--   $1  the rows' IDs
DELETE FROM tokens WHERE id = ANY($1::uuid[]) AND (state = 'pending') IS TRUE;
