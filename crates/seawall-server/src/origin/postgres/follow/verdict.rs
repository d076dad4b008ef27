//! Decides which tables belong in the publication, and says why a table cannot be followed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::family::{Harm, Member};
use super::publication::NAME;
use crate::origin::postgres::Pool;
use crate::origin::watch::Watch;

/// Members are given by their place in the family. The other fields are those of the plan.
#[derive(Default)]
pub(super) struct Verdict {
    pub(super) additions: Vec<usize>,
    pub(super) removals: Vec<usize>,
    pub(super) faults: Vec<String>,
    pub(super) refusals: Vec<String>,
    pub(super) notes: Vec<String>,
    pub(super) blind: BTreeSet<usize>,
}

/// The members of one watch, as a tree of partitions.
struct Tree<'a> {
    members: BTreeMap<u32, &'a Member>,
    version: i32,
    all_tables: bool,
}

impl<'a> Tree<'a> {
    /// The member, and then each table that it is a partition of.
    fn lineage(&self, member: &'a Member) -> impl Iterator<Item = &'a Member> {
        let parent = |it: &&Member| self.members.get(&it.parent?).copied();
        std::iter::successors(Some(member), parent)
    }

    fn is_published(&self, member: &'a Member) -> bool {
        self.all_tables || self.lineage(member).any(|it| it.entry.is_some())
    }

    /// A table that is published already stays so if its harm lies beyond an upgrade.
    fn is_harmless(&self, member: &'a Member) -> bool {
        member.logged
            && member.harm(self.version).is_none_or(|harm| {
                matches!(harm, Harm::AfterUpgrade(_)) && self.is_published(member)
            })
    }

    /// The members whose entry would publish a table that it harms. That of a partitioned table
    /// publishes the partitions to come too, whose identity will be its primary key.
    fn unsafe_entries(&self) -> BTreeSet<u32> {
        let harmed = self.members.values().filter(|member| !self.is_harmless(member));
        harmed.flat_map(|member| self.lineage(member)).map(|member| member.oid).collect()
    }
}

/// The published tables that no watch has and that are harmed by it, such as one that was renamed
/// away and then lost its key. `strays` has each of them with its partitions and children.
pub(super) fn harmed_strays(strays: &[Member], version: i32) -> BTreeSet<&str> {
    let members = strays.iter().map(|member| (member.oid, member)).collect();
    let unsafe_entries = Tree { members, version, all_tables: false }.unsafe_entries();
    let harmed = strays.iter().filter(|it| it.entry.is_some() && unsafe_entries.contains(&it.oid));
    harmed.map(|member| member.name.as_str()).collect()
}

/// Decides for each member whether it belongs in the publication, and whether its log will do.
pub(super) async fn judge(
    family: &[Member],
    watches: &[Watch],
    pool: &Pool,
    version: i32,
    all_tables: bool,
) -> Result<Verdict> {
    let (mut found, mut judged) = (Verdict::default(), BTreeSet::new());
    for (index, watch) in watches.iter().enumerate() {
        let members = family.iter().filter(|member| member.watch == index);
        let members: BTreeMap<_, _> = members.map(|member| (member.oid, member)).collect();
        if members.is_empty() {
            found.faults.push(format!("there is no table {}", watch.table.name));
            found.blind.insert(index);
        }
        let tree = Tree { members, version, all_tables };
        let unsafe_entries = tree.unsafe_entries();
        for (at, member) in family.iter().enumerate().filter(|(_, it)| it.watch == index) {
            let is_safe = |it: &Member| !unsafe_entries.contains(&it.oid);
            let first = judged.insert(member.oid);
            match (member.entry, is_safe(member)) {
                (Some(_), false) if first => found.removals.push(at),
                // The topmost safe table stands for those below it.
                (None, true)
                    if first && !all_tables && !tree.lineage(member).skip(1).any(is_safe) =>
                {
                    found.additions.push(at);
                }
                _ => {}
            }
            let sees_key = watch.key.iter().all(|column| member.identifies_by(&column.name));
            let unseen = watch.relevant.iter().any(|column| !member.identifies_by(&column.name));
            if unseen && sees_key && !member.partitioned {
                found.notes.push(format!(
                    "the log has no old values of {0}, so `columns` in a `depends` on it spares nothing; \
                     run ALTER TABLE {0} REPLICA IDENTITY FULL",
                    member.name
                ));
            }
            let shows_all = tree.is_harmless(member) && sees_key;
            if !member.partitioned && !shows_all {
                found.blind.insert(index);
                let same_table = family.iter().filter(|other| other.oid == member.oid);
                let columns = same_table.flat_map(|other| &watches[other.watch].key);
                let key: BTreeSet<_> = columns.map(|column| column.name.as_str()).collect();
                found.explain(member, &Vec::from_iter(key), pool, version).await?;
            } else if let (Some(Harm::AfterUpgrade(column)), true) = (member.harm(version), first) {
                found.notes.push(format!(
                    "the replica identity of {} has the generated column {column}; as soon as the \
                     server is upgraded to 18, run ALTER PUBLICATION {NAME} SET \
                     (publish_generated_columns = stored), or the table's updates will fail",
                    member.name
                ));
            }
        }
    }
    Ok(found)
}

impl Verdict {
    /// Says why the member cannot be followed by these columns, and what would mend that.
    async fn explain(
        &mut self,
        member: &Member,
        key: &[&str],
        pool: &Pool,
        version: i32,
    ) -> Result<()> {
        let (name, harm) = (&member.name, member.harm(version));
        if !member.logged {
            self.faults.push(format!("{name} is not logged; run ALTER TABLE {name} SET LOGGED"));
            return Ok(());
        }
        let why = match (&harm, key.iter().find(|column| !member.identifies_by(column))) {
            (Some(Harm::NoIdentity), _) => {
                "no replica identity, so publishing it would make its updates fail".into()
            }
            (Some(Harm::Virtual(column)), _) => format!(
                "the virtual column {column} in its replica identity, so publishing it would make \
                 its updates fail"
            ),
            (_, Some(column)) => {
                format!("a replica identity without {column}, so old keys are not logged")
            }
            (Some(Harm::AfterUpgrade(column)), None) => format!(
                "the generated column {column} in its replica identity, so publishing it would make \
                 its updates fail once the server is upgraded to 18"
            ),
            (None, None) => return Ok(()),
        };
        let (list, said) = match (member.cure(pool, version, key).await?, &harm) {
            (Some(cure), None | Some(Harm::NoIdentity)) => {
                (&mut self.faults, format!("run {cure}"))
            }
            (Some(cure), _) => (&mut self.refusals, format!("run {cure}")),
            (None, _) => (
                &mut self.refusals,
                "no other is safe, because of a generated column or another publication; key the \
                 cache by NOT NULL columns that are not generated, and give them a unique index"
                    .into(),
            ),
        };
        let sentence = format!("{name} has {why}; {said}");
        if !list.contains(&sentence) {
            list.push(sentence);
        }
        Ok(())
    }
}
