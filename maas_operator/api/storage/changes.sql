-- A short log of the keys that stopped meaning what they meant, for caches to follow.
-- Triggers write it, so a revocation by the Go service or by hand in SQL is in it too.

CREATE TABLE IF NOT EXISTS maas_key_changes (
    revision bigserial PRIMARY KEY,
    -- Readers name their place by this. A database restored from a backup repeats revisions,
    -- but no stamp.
    stamp bigint NOT NULL DEFAULT (random() * 2 ^ 52)::bigint,
    -- NULL: too many to list.
    key_hashes text[]
);
INSERT INTO maas_key_changes DEFAULT VALUES;

CREATE OR REPLACE FUNCTION maas_log_key_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    hashes text[];
    latest bigint;
BEGIN
    IF TG_OP = 'UPDATE' THEN
        hashes := ARRAY(
            SELECT key_hash FROM (
                SELECT key_hash, tenant, status, username, user_groups, subscription, expires_at
                FROM old_keys
                EXCEPT
                SELECT key_hash, tenant, status, username, user_groups, subscription, expires_at
                FROM new_keys
            ) AS changed LIMIT 1001
        );
    ELSIF TG_OP = 'DELETE' THEN
        hashes := ARRAY(
            SELECT key_hash FROM old_keys
            WHERE status = 'active' AND (expires_at > now() - interval '1 minute') IS NOT false
            LIMIT 1001
        );
    END IF;
    IF hashes = '{}' THEN
        RETURN NULL;
    END IF;

    -- Held until commit, so revisions become visible in order and a reader never skips one.
    PERFORM pg_advisory_xact_lock(TG_RELID::integer, 0);
    INSERT INTO maas_key_changes (key_hashes)
    VALUES (CASE WHEN cardinality(hashes) <= 1000 THEN hashes END)
    RETURNING revision INTO latest;
    DELETE FROM maas_key_changes WHERE revision <= latest - 256;
    RETURN NULL;
END
$$;

DROP TRIGGER IF EXISTS maas_keys_deleted ON api_keys;
CREATE TRIGGER maas_keys_deleted AFTER DELETE ON api_keys
REFERENCING OLD TABLE AS old_keys
FOR EACH STATEMENT EXECUTE FUNCTION maas_log_key_changes();

DROP TRIGGER IF EXISTS maas_keys_truncated ON api_keys;
CREATE TRIGGER maas_keys_truncated AFTER TRUNCATE ON api_keys
FOR EACH STATEMENT EXECUTE FUNCTION maas_log_key_changes();

CREATE TRIGGER maas_keys_updated AFTER UPDATE ON api_keys
REFERENCING OLD TABLE AS old_keys NEW TABLE AS new_keys
FOR EACH STATEMENT EXECUTE FUNCTION maas_log_key_changes();
