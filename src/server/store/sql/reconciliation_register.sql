-- reconciliation_register
-- Gives each cluster its row.
--   $1  the clusters
INSERT INTO reconciliations (cluster) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING;
