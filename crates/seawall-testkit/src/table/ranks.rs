//! The table as a ranked list. A row `a:5` is in group `a` with score 5, and `a:` has a null score.

use std::cmp::Reverse;

use seawall::{ListOrigin, ListQuery, OriginError, Score};

use super::{State, Table};

fn place(row: &str) -> Option<(&str, Option<i64>)> {
    row.split_once(':').map(|(group, score)| (group, score.parse().ok()))
}

impl State {
    /// Highest first, null last, and ties by key.
    fn ranked(&self, group: &str) -> Vec<(Reverse<Option<i64>>, u64)> {
        let placed = self.rows.iter().filter_map(|(key, row)| Some((place(row)?, *key)));
        let in_group = placed.filter(|((its, _), _)| *its == group);
        let mut rows: Vec<_> = in_group.map(|((_, score), key)| (Reverse(score), key)).collect();
        rows.sort();
        rows
    }
}

impl Table {
    /// The keys of a group, best first, as they are now.
    pub fn ranked(&self, group: &str) -> Vec<u64> {
        self.0.lock().ranked(group).into_iter().map(|(_, key)| key).collect()
    }

    /// Deletes a row behind the cache's back.
    pub fn unset(&self, key: u64) {
        self.0.lock().rows.remove(&key);
    }

    /// The list queries so far.
    pub fn list_queries(&self) -> usize {
        self.0.lock().list_queries
    }
}

impl ListOrigin<u64, String> for Table {
    fn place(&self, row: &String) -> Result<Option<(String, Score)>, OriginError> {
        Ok(place(row).map(|(group, score)| (group.into(), score.into())))
    }

    async fn load(&self, query: &ListQuery<u64>) -> Result<Vec<(u64, Score)>, OriginError> {
        let after = query.after.as_ref().map(|(key, score)| {
            (Reverse(score.as_number().and_then(|number| number.parse().ok())), *key)
        });
        self.call(|state| {
            state.list_queries += 1;
            if state.failing {
                return Err("the table is down".into());
            }
            let rows = state.ranked(&query.group).into_iter().filter(|row| Some(*row) > after);
            let rows = rows.skip(query.offset).take(query.limit);
            Ok(rows.map(|(Reverse(score), key)| (key, score.into())).collect())
        })
        .await
    }
}
