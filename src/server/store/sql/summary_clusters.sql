-- summary_clusters
-- For each cluster, its last whole reconcile run, and how long its oldest queued token has waited.
SELECT cluster, orphans, finished_at,
    (SELECT extract(epoch FROM clock_timestamp() - queued_at)::float8
     FROM tokens
     WHERE cluster = r.cluster AND queued_at IS NOT NULL
     ORDER BY queued_at
     LIMIT 1) AS backlog_seconds
FROM reconciliations r;
