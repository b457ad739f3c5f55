-- replica_leave
--   $1  the replica's ID
DELETE FROM replicas WHERE id = $1::uuid;
