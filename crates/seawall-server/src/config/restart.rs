//! The fields that a running node cannot change.

use super::Config;

impl Config {
    /// Puts back what the node was started with, and names each field that had been changed.
    pub(crate) fn keep_fixed_fields_of(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        macro_rules! keep {
            ($($first:ident $(.$second:ident)?),*) => {$(
                if self.$first$(.$second)? != running.$first$(.$second)? {
                    self.$first$(.$second)?.clone_from(&running.$first$(.$second)?);
                    changed.push(concat!(stringify!($first) $(, ".", stringify!($second))?));
                }
            )*};
        }
        keep!(server.http, server.resp, server.tls_cert, server.tls_key, server.threads);
        keep!(server.max_connections, server.client_timeout, server.request_memory);
        keep!(server.snapshot, store);
        changed
    }
}
