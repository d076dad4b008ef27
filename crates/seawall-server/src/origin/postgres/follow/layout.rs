//! What a change in a table's columns or storage means for the rows that are cached.

use serde::{Deserialize, Serialize};

use super::family::Member;
use crate::origin::watch::Reach;

/// Sums of hashes over a table and its partitions. It is stored in a follower's position.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Layout {
    /// How many columns the table has had. Dropped ones count, so new ones always come last.
    width: usize,
    columns: i64,
    /// Changes whenever the catalog's row for one of those columns is written.
    written: i64,
    /// A column was added with a default that is not yet in the table's rows.
    lazy: bool,
    files: i64,
    /// Those of members that are published only through another, and so can be made unlogged.
    loose_files: i64,
    members: i64,
}

impl Layout {
    pub(super) fn of(family: &[&Member]) -> Self {
        Self::up_to(family.iter().map(|it| it.columns.len()).max().unwrap_or(0), family)
    }

    fn up_to(width: usize, family: &[&Member]) -> Self {
        let sum = |hashes: fn(&Member) -> &[i64], most| {
            let hashes = family.iter().flat_map(|member| hashes(member).iter().take(most));
            hashes.fold(0, |sum: i64, hash| sum.wrapping_add(*hash))
        };
        Self {
            width,
            columns: sum(|it| &it.columns, width),
            written: sum(|it| &it.written, width),
            lazy: family.iter().any(|it| it.lazy),
            files: sum(|it| std::slice::from_ref(&it.file), 1),
            loose_files: sum(
                |it| if it.entry.is_none() { std::slice::from_ref(&it.file) } else { &[] },
                1,
            ),
            members: sum(|it| std::slice::from_ref(&it.membership), 1),
        }
    }

    /// What has become of the rows since the table had this layout.
    ///
    /// Every rewrite moves a table to a new file. Only one that changes values, such as
    /// `ALTER COLUMN ... TYPE ... USING`, also writes a column's row in the catalog. `VACUUM FULL`
    /// does that too if it fills in a default, and then the two cannot be told apart. Nor can it be told
    /// from a partition that was unlogged for a while.
    pub(super) fn reach_of_change(self, family: &[&Member]) -> Reach {
        let now = Self::up_to(self.width, family);
        let converted = now.files != self.files && now.written != self.written;
        if now.columns != self.columns || now.members != self.members || (converted && !self.lazy) {
            Reach::All
        } else if converted || now.loose_files != self.loose_files {
            Reach::Suspect
        } else if Self::of(family).width > self.width {
            Reach::Outdated
        } else {
            Reach::Keys
        }
    }
}
