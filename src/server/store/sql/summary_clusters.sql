-- summary_clusters
-- For each cluster, its last whole reconcile run, and how long its oldest queued token has waited.
-- A token that lingers has not begun to wait.
SELECT cluster, orphans, finished_at,
    (SELECT greatest(extract(epoch FROM clock_timestamp() - queued_at)::float8, 0)
     FROM tokens
     WHERE cluster = r.cluster AND queued_at IS NOT NULL
     ORDER BY queued_at
     LIMIT 1) AS backlog_seconds
FROM reconciliations r;
