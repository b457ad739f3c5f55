-- deployment_set_max_token_age
-- Notes a starting replica's `max_token_age`, and returns since when the deployment has had that value.
--   $1  the age, or null
UPDATE deployment SET max_token_age = $1::interval,
    max_token_age_since = CASE WHEN max_token_age IS DISTINCT FROM $1 THEN now() ELSE max_token_age_since END
RETURNING max_token_age_since;
