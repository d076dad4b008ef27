//! A hash of all in the catalog that decides how a cache's rows read. The log shows none of it.

use anyhow::Result;
use tokio_postgres::types::Type;

use crate::origin::postgres::Pool;
use crate::origin::watch::Watched;

/// For each cache, walks from its relations (`$2`) and its SQL (`$3`) to every view, policy, type,
/// cast, operator and function behind them, and hashes their definitions. `$1` has the cache of
/// each relation, `$4` is the reading role and `$5` its search path. `$6` repeats `$1` for the
/// watched tables, whose columns are left to their layouts, and is -1 for the others.
///
/// PostgreSQL records no dependencies for SQL in a string, such as most functions' bodies. There
/// any word that names an object counts as a use of it. Objects below number 16384 are built in.
/// This takes no locks on the objects, as printing a definition would.
const DEFINITIONS: &str = r#"
    WITH RECURSIVE used(cache, class, id) AS (
        SELECT cache, 'pg_class'::regclass::oid, to_regclass(name)::oid FROM unnest($1, $2) r(cache, name)
        UNION SELECT n::int - 1, 0, 0 FROM unnest($3) WITH ORDINALITY q(sql, n) WHERE sql <> ''
        UNION SELECT u.cache, next.class::oid, next.id FROM used u, LATERAL (
            SELECT refclassid::regclass, refobjid FROM pg_depend WHERE classid = u.class AND objid = u.id
               AND refclassid = ANY ('{pg_class,pg_type,pg_proc,pg_operator}'::regclass[])
            UNION ALL SELECT 'pg_policy', p.oid FROM pg_policy p JOIN pg_class c ON c.oid = polrelid
            WHERE u.class = 'pg_class'::regclass AND polrelid = u.id AND relrowsecurity AND polcmd IN ('r', '*')
            UNION ALL SELECT 'pg_rewrite', oid FROM pg_rewrite
            WHERE u.class = 'pg_class'::regclass AND ev_class = u.id AND ev_type = '1'
            UNION ALL SELECT 'pg_attrdef', d.oid FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
            WHERE u.class = 'pg_class'::regclass AND adrelid = u.id AND attgenerated = 'v'
            UNION ALL SELECT 'pg_class', typrelid FROM pg_type WHERE u.class = 'pg_type'::regclass AND oid = u.id
            UNION ALL SELECT 'pg_proc', castfunc FROM pg_cast WHERE u.class = 'pg_type'::regclass AND castsource = u.id
            UNION ALL SELECT named.class, named.id FROM (
                SELECT ARRAY(SELECT lower(m[1]) FROM regexp_matches(sql, '([\w$]+)', 'g') m
                             UNION SELECT m[1] FROM regexp_matches(sql, '"([^"]+)"', 'g') m)::name[]
                FROM (SELECT ($3)[u.cache + 1] WHERE u.class = 0
                      UNION ALL SELECT concat_ws(' ', prosrc, proconfig, pronamespace::regnamespace) FROM pg_proc
                      WHERE u.class = 'pg_proc'::regclass AND oid = u.id AND probin IS NULL) text(sql)
                OFFSET 0
            ) w(words), LATERAL (
                SELECT 'pg_class'::regclass, oid, relnamespace FROM pg_class
                WHERE relname = ANY (words) AND relkind IN ('r', 'p', 'v', 'm', 'f')
                UNION ALL SELECT 'pg_proc', oid, pronamespace FROM pg_proc WHERE proname = ANY (words)
                UNION ALL SELECT 'pg_type', oid, typnamespace FROM pg_type WHERE typname = ANY (words)
            ) named(class, id, schema)
            WHERE (SELECT nspname FROM pg_namespace WHERE oid = named.schema) = ANY (words || $5::name[])
        ) next(class, id) WHERE next.id >= 16384),
    reader AS (SELECT oid, rolsuper OR rolbypassrls AS exempt FROM pg_roles WHERE rolname = $4)
    SELECT cache, hashtextextended(string_agg(concat_ws(' ', class, id, CASE class
        WHEN 'pg_class'::regclass THEN (
            SELECT concat_ws(' ', relname, relnamespace, has_table_privilege(reader.oid, c.oid, 'SELECT'),
                CASE WHEN relrowsecurity THEN (relforcerowsecurity, relowner, exempt, pg_has_role(reader.oid, relowner, 'USAGE'))::text END,
                CASE WHEN relkind = 'v' THEN (relowner, reloptions)::text END,
                ARRAY(SELECT (attname, atttypid, atttypmod, attcollation)::text FROM pg_attribute
                      WHERE attrelid = c.oid AND attnum > 0 AND (cache, id) NOT IN (
                          SELECT w.cache, coalesce(to_regclass(name)::oid, 0) FROM unnest($6, $2) w(cache, name) WHERE w.cache >= 0)
                      ORDER BY attnum))
            FROM pg_class c WHERE c.oid = id)
        WHEN 'pg_type'::regclass THEN ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = id ORDER BY enumsortorder)::text
        WHEN 'pg_policy'::regclass THEN (
            SELECT concat_ws(' ', polpermissive, polqual, polroles, ARRAY(
                SELECT pg_has_role(reader.oid, role, 'USAGE') FROM unnest(polroles) role WHERE role <> 0))
            FROM pg_policy WHERE oid = id)
        WHEN 'pg_rewrite'::regclass THEN (SELECT ev_action::text FROM pg_rewrite WHERE oid = id)
        WHEN 'pg_attrdef'::regclass THEN (SELECT adbin::text FROM pg_attrdef WHERE oid = id)
        WHEN 'pg_proc'::regclass THEN (SELECT (to_jsonb(p) - 'proacl' - 'procost' - 'prorows')::text FROM pg_proc p WHERE oid = id)
        END), ' ' ORDER BY class, id), 0)
    FROM used LEFT JOIN reader ON true GROUP BY cache"#;

/// The role that caches read as. Row policies and the meaning of names depend on it.
pub(super) struct Role {
    name: String,
    search_path: Vec<String>,
}

impl Role {
    pub(super) async fn of(pool: &Pool) -> Result<Self> {
        let sql = "SELECT current_user::text, current_schemas(false)::text[]";
        let row = pool.inspect_one(sql, &[]).await?;
        Ok(Self { name: row.get(0), search_path: row.get(1) })
    }
}

/// One hash for each cache.
pub(super) async fn hashes(pool: &Pool, followed: &Watched, reader: &Role) -> Result<Vec<i64>> {
    let own = followed.caches.iter().enumerate();
    let own = own.filter_map(|(cache, it)| Some((cache as i32, &it.relation.as_ref()?.quoted)));
    let watched = followed.watches.iter().map(|watch| (watch.cache as i32, &watch.table.quoted));
    let marks = own.clone().map(|_| -1).chain(watched.clone().map(|(cache, _)| cache));
    let (marks, (caches, relations)): (Vec<_>, (Vec<_>, Vec<_>)) =
        marks.zip(own.chain(watched)).unzip();
    let sql: Vec<_> = followed.caches.iter().map(|it| it.sql.as_deref().unwrap_or("")).collect();
    let params = [
        (&caches as _, Type::INT4_ARRAY),
        (&relations as _, Type::TEXT_ARRAY),
        (&sql as _, Type::TEXT_ARRAY),
        (&reader.name as _, Type::TEXT),
        (&reader.search_path as _, Type::TEXT_ARRAY),
        (&marks as _, Type::INT4_ARRAY),
    ];
    let mut hashes = vec![0; followed.caches.len()];
    for row in pool.inspect(DEFINITIONS, &params).await? {
        hashes[row.get::<_, i32>(0) as usize] = row.get(1);
    }
    Ok(hashes)
}
