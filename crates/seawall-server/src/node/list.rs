//! A ranked list, with what the listeners must know of it.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use seawall::List;

use super::draft::Draft;
use super::{Code, Failure, Served};
use crate::config::{Config, ListConfig, Order};
use crate::key::KeySpec;
use crate::origin::Ranks;
use crate::row::Row;
use crate::suggest::nearest;

pub(crate) struct Listed {
    pub(crate) list: List<String, Row>,
    pub(crate) ascending: bool,
    pub(crate) keep: usize,
    /// The type of its groups, if it has any.
    group: Option<KeySpec>,
    /// Its cache and its order, in a line for people.
    pub(crate) summary: String,
    pub(crate) served: Arc<Served>,
    pub(crate) config: ListConfig,
    pub(super) ranks: Arc<Ranks>,
}

/// Asks the database about the list. `None` if its cache has a fault of its own.
pub(super) async fn rank(
    list: &ListConfig,
    all: &Config,
    draft: &Draft,
) -> Result<Option<Arc<Ranks>>> {
    let Some(cache) = all.caches.get(&list.cache) else {
        let cure = nearest(&list.cache, all.caches.keys().map(String::as_str));
        bail!("there is no cache {:?}; {cure}", list.cache);
    };
    let table = cache.table.as_deref().with_context(|| {
        format!("cache {:?} has no `table` to rank; a view will do as one", list.cache)
    })?;
    let origin = draft.caches.get(&list.cache).map(|it| &it.description.watcher.origin);
    let Some(Ok(link)) = origin.and_then(|it| draft.origins.get(it)).map(|it| &it.link) else {
        return Ok(None);
    };
    Ok(Some(Arc::new(link.connection.ranks((table, cache), list).await?)))
}

impl Listed {
    pub(super) fn build(
        name: &str,
        config: &ListConfig,
        ranks: &Arc<Ranks>,
        served: &Arc<Served>,
    ) -> Result<Self> {
        let (mut builder, order) = ((ranks.builder)(&served.cache, name), &ranks.order);
        if let Some(max_rows) = config.max_rows {
            builder = builder.max_rows(max_rows);
        }
        let (ascending, keep) = (config.order == Order::Asc, config.keep);
        Ok(Self {
            list: builder.ascending(ascending).keep(keep).identity(order).build()?,
            ascending,
            keep,
            group: ranks.group.map(|kind| KeySpec(vec![kind])),
            summary: format!("the first {keep} of cache {} {order}", config.cache),
            served: served.clone(),
            config: config.clone(),
            ranks: ranks.clone(),
        })
    }

    pub(crate) fn is_grouped(&self) -> bool {
        self.group.is_some()
    }

    /// The canonical form of the group that a request names.
    pub(crate) fn group<'a>(&self, given: Option<&'a str>) -> Result<Cow<'a, str>, Failure> {
        let fault =
            |what| Failure::new(Code::BadGroup, format!("list {:?} {what}", self.list.name()));
        match (&self.group, given) {
            (Some(spec), Some(given)) => {
                spec.canonical(given).map_err(|why| Failure::new(Code::BadGroup, why))
            }
            (None, None) => Ok("".into()),
            (Some(_), None) => Err(fault("is one for each group; name the group")),
            (None, Some(_)) => Err(fault("has no groups; leave the group out")),
        }
    }
}
