-- deployment_set_hold
-- Begins or ends a hold on expiry. It changes no row if that is already so.
--   $1  whether expiry is held
UPDATE deployment SET expiry_held = $1::boolean, held_at = now() WHERE expiry_held <> $1;
