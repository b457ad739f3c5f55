-- summary_catalog
-- How long the oldest removal from the catalog has waited, or null if none is waiting.
SELECT (
    SELECT extract(epoch FROM clock_timestamp() - created_at)::float8
    FROM catalog_removals WHERE created_at <= now() ORDER BY created_at LIMIT 1) AS oldest_seconds;
