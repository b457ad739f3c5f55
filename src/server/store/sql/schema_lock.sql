-- schema_lock
-- Waits until no other replica is migrating. The lock ends with the transaction: a pooler would strand a session's.
--   $1  the lock's number
SELECT true AS locked FROM pg_advisory_xact_lock($1::bigint);
