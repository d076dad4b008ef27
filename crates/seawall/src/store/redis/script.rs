//! The Lua scripts, each put together from the prelude, the state that it works on, and its body.

use std::sync::LazyLock;

pub(super) struct Script {
    pub(super) source: String,
    pub(super) hash: String,
    /// It stores a value, so a full server refuses it. The others add only what is capped or
    /// short-lived, and must get through.
    pub(super) needs_room: bool,
}

impl Script {
    fn new(needs_room: bool, parts: &[&str]) -> Self {
        let shebang = if needs_room { "#!lua" } else { "#!lua flags=allow-oom" };
        let source = format!("{shebang}\n{}", parts.join("\n"));
        Self { hash: redis::Script::new(&source).get_hash().into(), source, needs_room }
    }
}

macro_rules! scripts {
    ($($name:ident: $($file:literal)+, needs_room = $needs_room:literal;)*) => {$(
        pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            let prelude = include_str!("lua/prelude.lua");
            Script::new($needs_room, &[prelude, $(include_str!(concat!("lua/", $file, ".lua"))),+])
        });
    )*};
}

scripts! {
    FETCH: "key" "fetch", needs_room = false;
    PEEK: "key" "peek", needs_room = false;
    RENEW: "key" "renew", needs_room = false;
    RELEASE: "key" "release", needs_room = false;
    FILL: "key" "fill", needs_room = true;
    BEGIN: "key" "begin", needs_room = false;
    END: "key" "end", needs_room = false;
    END_WITH_RECORD: "key" "end", needs_room = true;
    JOIN: "feed" "join", needs_room = false;
    CLEAR: "feed" "clear", needs_room = false;
    APPEND: "feed" "append", needs_room = false;
    SHARE: "share", needs_room = false;
    ROLE: "role", needs_room = false;
    VISIT: "visit", needs_room = false;
    SAVE: "save", needs_room = false;
    PATCH: "patch", needs_room = false;
    OPEN_WRITES: "open_writes", needs_room = false;
    LIST_LOOK: "list/state" "list/look", needs_room = false;
    LIST_CHANGES: "list/state" "list/changes", needs_room = false;
    LIST_ADVANCE: "list/state" "list/groups" "list/advance", needs_room = false;
    LIST_FILL: "list/state" "list/groups" "list/fill", needs_room = true;
    LIST_RESTART: "list/state" "list/restart", needs_room = false;
}
