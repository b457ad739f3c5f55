-- Tallies of live tokens by service, by grant and by age, and of the tokens issued and revoked in each hour.
-- It only adds, and triggers keep what it adds, so replicas that know only the earlier migrations keep running.
--
-- A token is live here if it was handed out and is active or missing. Triggers append the change that each statement
-- makes to `tally_changes`, so no writer waits for another. A fold moves those changes into the other four tables.

CREATE TABLE tally_changes (
    service     text COLLATE "C",
    cluster     text COLLATE "C",
    namespace   text,
    partition   text,
    grant_id    bigint,
    -- The start of the 5 minutes in which the tokens were created; for `revoked`, in which they were confirmed gone.
    period      timestamptz,
    live_tokens bigint NOT NULL DEFAULT 0,
    issued      bigint NOT NULL DEFAULT 0,
    revoked     bigint NOT NULL DEFAULT 0,
    grants      bigint NOT NULL DEFAULT 0
);

-- The next three tables keep no row that counts nothing. Here, the default namespace and partition are spelt out.
CREATE TABLE service_tallies (
    service     text COLLATE "C",
    cluster     text COLLATE "C",
    namespace   text COLLATE "C",
    partition   text COLLATE "C",
    live_tokens bigint NOT NULL,
    grants      bigint NOT NULL,
    PRIMARY KEY (service, cluster, namespace, partition)
) WITH (fillfactor = 50);

CREATE TABLE grant_tallies (
    grant_id    bigint PRIMARY KEY,
    live_tokens bigint NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE age_tallies (
    -- The start of the 5 minutes in which the tokens were created, or after 2 days, the start of that day.
    period      timestamptz PRIMARY KEY,
    live_tokens bigint NOT NULL
) WITH (fillfactor = 50);

-- An hour is kept for 2 days.
CREATE TABLE hour_tallies (
    hour    timestamptz PRIMARY KEY,
    issued  bigint NOT NULL,
    revoked bigint NOT NULL
) WITH (fillfactor = 50);

-- The start of the period of this length that has `moment` in it. It depends on no time zone.
CREATE FUNCTION period_of(moment timestamptz, seconds integer) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT to_timestamp(floor(date_part('epoch', moment) / seconds) * seconds)
$$;

-- What one token's row adds to the tallies. An orphan has neither a key nor an auth method, and was not issued when
-- its row was made.
CREATE FUNCTION tallies_of(t tokens)
RETURNS TABLE (service text, cluster text, namespace text, partition text, grant_id bigint, period timestamptz,
    live_tokens integer, issued integer, revoked integer)
LANGUAGE sql STABLE AS $$
    SELECT t.service, t.cluster, t.namespace, t.partition, t.grant_id, period_of(moment, 300), live, issued, revoked
    FROM (VALUES
        (t.created_at, (t.state IN ('active', 'missing'))::integer,
            (t.key_id IS NOT NULL OR t.auth_method IS NOT NULL)::integer, 0),
        (t.revoked_at, 0, 0, 1)) AS events (moment, live, issued, revoked)
    WHERE t.handed_out AND moment IS NOT NULL
$$;

CREATE FUNCTION tally_tokens() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        -- A token that is purged was issued and revoked all the same.
        INSERT INTO tally_changes
        SELECT t.service, t.cluster, t.namespace, t.partition, t.grant_id, period, -sum(live_tokens)
        FROM old_rows, tallies_of(old_rows) t
        WHERE live_tokens <> 0
        GROUP BY 1, 2, 3, 4, 5, 6;
    ELSE
        INSERT INTO tally_changes
        SELECT service, cluster, namespace, partition, grant_id, period,
            sum(sign * live_tokens), sum(sign * issued), sum(sign * revoked)
        FROM (SELECT t.*, 1 AS sign FROM new_rows, tallies_of(new_rows) t
              UNION ALL SELECT t.*, -1 FROM old_rows, tallies_of(old_rows) t) AS changes
        GROUP BY 1, 2, 3, 4, 5, 6
        HAVING (sum(sign * live_tokens), sum(sign * issued), sum(sign * revoked)) <> (0, 0, 0);
    END IF;
    RETURN NULL;
END $$;

-- A grant's service and place never change, and a grant is purged only after it has been marked as deleted.
CREATE FUNCTION tally_grant() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' AND OLD.deleted_at IS NULL THEN
        INSERT INTO tally_changes (service, cluster, namespace, partition, grants)
        VALUES (OLD.service, OLD.cluster, OLD.namespace, OLD.partition, -1);
    END IF;
    IF TG_OP <> 'DELETE' AND NEW.deleted_at IS NULL THEN
        INSERT INTO tally_changes (service, cluster, namespace, partition, grants)
        VALUES (NEW.service, NEW.cluster, NEW.namespace, NEW.partition, 1);
    END IF;
    RETURN NULL;
END $$;

-- Moves at most `most` changes into the tallies, or all if that is null. One fold runs at a time: a patient one waits
-- for its turn, and any other gives up.
CREATE FUNCTION fold_tallies(most bigint, patient boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    recent_since CONSTANT timestamptz = now() - interval '48 hours';
    empty_services tid[];
    empty_grants tid[];
    empty_ages tid[];
BEGIN
    IF NOT EXISTS (SELECT FROM tally_changes) THEN
        RETURN;
    ELSIF patient THEN
        PERFORM pg_advisory_xact_lock('tally_changes'::regclass::bigint);
    ELSIF NOT pg_try_advisory_xact_lock('tally_changes'::regclass::bigint) THEN
        RETURN;
    END IF;

    WITH changes AS (
        DELETE FROM tally_changes WHERE ctid = ANY(ARRAY(SELECT ctid FROM tally_changes LIMIT most)) RETURNING *
    ),
    by_service AS (
        INSERT INTO service_tallies AS t
        SELECT service, cluster, coalesce(namespace, 'default'), coalesce(partition, 'default'),
            sum(live_tokens), sum(grants)
        FROM changes WHERE service IS NOT NULL
        GROUP BY 1, 2, 3, 4 HAVING (sum(live_tokens), sum(grants)) <> (0, 0)
        ON CONFLICT (service, cluster, namespace, partition) DO UPDATE
        SET live_tokens = t.live_tokens + excluded.live_tokens, grants = t.grants + excluded.grants
        RETURNING ctid AS place, (live_tokens, grants) = (0, 0) AS is_empty
    ),
    by_grant AS (
        INSERT INTO grant_tallies AS t
        SELECT grant_id, sum(live_tokens) FROM changes WHERE grant_id IS NOT NULL
        GROUP BY 1 HAVING sum(live_tokens) <> 0
        ON CONFLICT (grant_id) DO UPDATE SET live_tokens = t.live_tokens + excluded.live_tokens
        RETURNING ctid AS place, live_tokens = 0 AS is_empty
    ),
    aged AS (
        DELETE FROM age_tallies WHERE period < recent_since AND period <> period_of(period, 86400) RETURNING *
    ),
    by_age AS (
        INSERT INTO age_tallies AS t
        SELECT CASE WHEN period < recent_since THEN period_of(period, 86400) ELSE period END, sum(live_tokens)
        FROM (SELECT period, live_tokens FROM changes WHERE period IS NOT NULL UNION ALL TABLE aged) AS moved
        GROUP BY 1 HAVING sum(live_tokens) <> 0
        ON CONFLICT (period) DO UPDATE SET live_tokens = t.live_tokens + excluded.live_tokens
        RETURNING ctid AS place, live_tokens = 0 AS is_empty
    ),
    by_hour AS (
        INSERT INTO hour_tallies AS t
        SELECT period_of(period, 3600), sum(issued), sum(revoked) FROM changes WHERE period >= recent_since
        GROUP BY 1 HAVING (sum(issued), sum(revoked)) <> (0, 0)
        ON CONFLICT (hour) DO UPDATE SET issued = t.issued + excluded.issued, revoked = t.revoked + excluded.revoked
    )
    SELECT ARRAY(SELECT place FROM by_service WHERE is_empty), ARRAY(SELECT place FROM by_grant WHERE is_empty),
        ARRAY(SELECT place FROM by_age WHERE is_empty)
    INTO empty_services, empty_grants, empty_ages;

    DELETE FROM service_tallies WHERE ctid = ANY(empty_services);
    DELETE FROM grant_tallies WHERE ctid = ANY(empty_grants);
    DELETE FROM age_tallies WHERE ctid = ANY(empty_ages);
    DELETE FROM hour_tallies WHERE hour < recent_since;
END $$;

-- Every replica folds `token_counts` once a second, whatever its version. The tallies are folded with it, so that the
-- changes do not pile up while only older replicas run.
CREATE FUNCTION fold_tallies_too() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM fold_tallies(50000, patient => false);
    RETURN NULL;
END $$;

-- Creating these keeps writers out until the migration commits, so the count below misses nothing.
CREATE TRIGGER tally AFTER INSERT OR DELETE OR UPDATE OF deleted_at ON grants
    FOR EACH ROW EXECUTE FUNCTION tally_grant();
-- An insert needs no trigger. A new row is `pending` or an orphan that is being revoked, and neither adds to a tally.
CREATE TRIGGER tally_updated AFTER UPDATE ON tokens REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION tally_tokens();
CREATE TRIGGER tally_deleted AFTER DELETE ON tokens REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION tally_tokens();
CREATE TRIGGER fold_tallies_too AFTER DELETE ON token_counts FOR EACH STATEMENT EXECUTE FUNCTION fold_tallies_too();

-- A fold takes each part of a change only to the tally that it names, so the three can be counted apart in one pass.
INSERT INTO tally_changes
SELECT t.service, t.cluster, t.namespace, t.partition, t.grant_id, period, sum(live_tokens), sum(issued), sum(revoked)
FROM tokens, tallies_of(tokens) t
GROUP BY GROUPING SETS ((t.service, t.cluster, t.namespace, t.partition), (t.grant_id), (period));

INSERT INTO tally_changes (service, cluster, namespace, partition, grants)
SELECT service, cluster, namespace, partition, count(*) FROM grants WHERE deleted_at IS NULL GROUP BY 1, 2, 3, 4;

SELECT fold_tallies(NULL, patient => true);
