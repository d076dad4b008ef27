//! The Lua scripts, each put together from the prelude, the state that it works on, and its body.

pub(crate) struct Script {
    pub(crate) source: String,
    pub(crate) hash: String,
    /// It stores a value, so a full server refuses it. The others add only what is capped or
    /// short-lived, and must get through.
    pub(crate) needs_room: bool,
    /// A second run could undo what others did after the first, so it is never sent again.
    pub(crate) runs_once: bool,
}

/// A full server refuses a script's first write if it could take memory, and none after the first.
/// So each script starts with a write that changes nothing, of the one kind or of the other. That
/// also turns it away from a replica. Flags would say the same, but some services have none.
const NEEDS_ROOM: &str = "redis.call('SET', KEYS[1], '', 'NX', 'PXAT', 1)";
const GETS_THROUGH: &str = "redis.call('PEXPIREAT', KEYS[1], 1, 'GT')";

impl Script {
    pub(crate) fn new(needs_room: bool, parts: &[&str]) -> Self {
        let first = if needs_room { NEEDS_ROOM } else { GETS_THROUGH };
        let source = [&[first, include_str!("lua/prelude.lua")], parts].concat().join("\n");
        let hash = redis::Script::new(&source).get_hash().into();
        Self { hash, source, needs_room, runs_once: false }
    }

    /// Puts Lua before all else, which answers the commonest calls without the rest's work. Unless it
    /// writes, it must start with a write that changes nothing, as any script does.
    pub(crate) fn after_shortcut(self, shortcut: &str) -> Self {
        let source = format!("do\n{shortcut}end\n{}", self.source);
        Self { hash: redis::Script::new(&source).get_hash().into(), source, ..self }
    }

    #[cfg(test)]
    pub(crate) fn rewritten(&self, from: &str, to: &str) -> Self {
        let source = self.source.replace(from, to);
        Self { hash: redis::Script::new(&source).get_hash().into(), source, ..*self }
    }
}

/// Declares scripts, each from the named files in the `lua` folder beside the calling file.
macro_rules! scripts {
    ($($name:ident: $($file:literal)+, needs_room = $needs_room:literal $(, runs_once = $once:literal)? $(, shortcut = $shortcut:literal)?;)*) => {$(
        static $name: std::sync::LazyLock<$crate::redis::script::Script> =
            std::sync::LazyLock::new(|| {
                let parts = [$(include_str!(concat!("lua/", $file, ".lua"))),+];
                $crate::redis::script::Script {
                    $(runs_once: $once,)?
                    ..$crate::redis::script::Script::new($needs_room, &parts)
                }
                $(.after_shortcut(include_str!(concat!("lua/", $shortcut, ".lua"))))?
            });
    )*};
}

pub(crate) use scripts;
