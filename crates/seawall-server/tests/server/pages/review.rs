//! What `check`, `init` and `serve --table` make of the schema.

use super::*;

const PAGE: &str = r#"
    [caches.page]
    load = "SELECT p.slug, p.category_id, c.name FROM products p JOIN categories c ON c.id = p.category_id WHERE p.slug = $1"
"#;

const CATEGORY: &str = r#"
    [[caches.page.depends]]
    table = "categories"
    column = "id"
    field = "category_id""#;

pub(super) async fn suite(db: &impl Database) {
    let checked = async |rest: &str| {
        check(&format!("origins.db = {{ url = {:?}, follow = true }}\n{PAGE}{rest}", db.url()))
            .await
    };
    let lacking = checked("tables = ['products(slug)']").await.out;
    assert!(lacking.contains("it reads categories") && lacking.contains(CATEGORY), "{lacking}");
    let whole = checked("tables = ['products(slug)', 'categories']").await.out;
    assert!(
        whole.contains("each change to categories clears it") && whole.contains(CATEGORY),
        "{whole}"
    );
    let keyless = checked(CATEGORY).await.out;
    assert!(keyless.contains(r#"tables = ["products(slug)"]"#), "{keyless}");
    let right = checked(&format!("tables = ['products(slug)']{CATEGORY}")).await;
    assert!(right.ok && !right.out.contains(r#"note: cache "page""#), "{}{}", right.out, right.err);

    let deaf =
        checked(&format!("tables = ['products(slug)']{CATEGORY}\ncolumns = ['open']")).await.out;
    assert!(deaf.contains("its query names name, and `depends` ignores"), "{deaf}");

    let mistyped = checked("tables = ['products(id)', 'categories']").await;
    assert!(!mistyped.ok && mistyped.err.contains(r#"write "products(slug)""#), "{}", mistyped.err);
    let misnamed = CATEGORY.replace("category_id", "category");
    let misnamed = checked(&format!("tables = ['products(slug)']{misnamed}")).await;
    assert!(
        !misnamed.ok && misnamed.err.contains(r#"did you mean "category_id""#),
        "{}",
        misnamed.err
    );

    let config = run(seawall(&["init", "--db", &db.url()])).await.out;
    for wanted in [
        "table = \"users\"\ncolumns = [\"id\", \"name\"]\n# Left out of `columns`",
        "# [caches.products_by_slug]",
        "# key = [\"product_id\"]\n# many = true",
    ] {
        assert!(config.contains(wanted), "{wanted} is not in {config}");
    }
    let is_suggested =
        |line: &&str| ["[", "origin", "table", "many"].iter().any(|it| line[2..].starts_with(it));
    let (mut suggested, mut in_suggestion) = (String::new(), false);
    for line in config.lines().filter(|line| line.len() > 2) {
        in_suggestion = line.starts_with("# ")
            && (is_suggested(&line) || in_suggestion && line.starts_with("# key"));
        suggested += &format!("{}\n", if in_suggestion { &line[2..] } else { line });
    }
    assert!(check(&suggested).await.out.contains("ok: cache reviews_by_user_id"), "{suggested}");

    let node = Server::start(seawall(&["serve", "--db", &db.url(), "--table", "users"])).await;
    assert!(
        node.log().contains("password_hash, which may be secret")
            && node.log().contains("columns =")
    );
}

#[tokio::test]
async fn fields_that_do_not_go_together_are_named() {
    let db = Scratch::sqlite(SCHEMA);
    let origins =
        format!("origins.db.url = {:?}\norigins.api.url = 'http://127.0.0.1:1'", db.path());
    for (cache, wanted) in [
        (
            "origin = 'api', path = '/{key}', tables = ['users']",
            "`tables` does nothing for an HTTP origin",
        ),
        ("origin = 'db', table = 'users', columns = ['nmae']", r#"did you mean "name""#),
        ("origin = 'db', table = 'users', where = 'nmae = 1'", "nmae"),
        ("origin = 'db', table = 'reviews', many = true", "`many` needs a `key`"),
        ("origin = 'db', table = 'users', order_by = 'id'", "`order_by` goes with `many"),
        ("origin = 'db', load = 'SELECT 1', where = 'TRUE'", "`where` goes with `table`"),
        (
            "origin = 'db', table = 'users', depends = [{ table = 'flags', column = 'v' }]",
            "set `field`",
        ),
        (
            "origin = 'db', table = 'users', depends = [{ table = 'flags', column = 'v', field = '$2' }]",
            "the key has 1 parts",
        ),
    ] {
        let checked = check(&format!("{origins}\ncaches.it = {{ {cache} }}")).await;
        assert!(!checked.ok && checked.err.contains(wanted), "{cache}: {}", checked.err);
    }
}
