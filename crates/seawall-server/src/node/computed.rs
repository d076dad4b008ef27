//! What both protocols do with a computed cache.

use std::sync::Arc;
use std::time::Duration;

use seawall::{Edit, Fetch, Lookup, MAX_KEY_BYTES, OriginError, Token};
use tokio_util::sync::CancellationToken;

use super::{Code, Failure, Node, Served};
use crate::access::Grant;
use crate::client::Who;
use crate::row::Row;

/// The longest that a fetch may ask to be held.
const MAX_WAIT: Duration = Duration::from_secs(60);

const MAX_TAGS: usize = 1000;

/// The library keeps nothing for over ten years, so a value with half of that left has no expiry.
const AS_GOOD_AS_NEVER: Duration = Duration::from_secs(5 * 365 * 24 * 3600);

/// A cache that is known to be a computed one.
#[derive(Clone, Copy)]
pub(crate) struct Computed<'a>(pub(crate) &'a Served, Duration);

/// What a fetch comes to, in the words of both protocols.
pub(crate) struct Fetched {
    pub(crate) state: &'static str,
    pub(crate) found: Option<Lookup<Row>>,
    pub(crate) token: Option<Token>,
    /// How long the token lasts or, for `busy`, how soon to ask again.
    pub(crate) span: Duration,
}

/// What must be there for a value to be set.
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnlyIf {
    Missing,
    Present,
}

impl Served {
    #[inline]
    pub(crate) fn computed(&self) -> Result<Computed<'_>, Failure> {
        let detail = "this cache loads its own rows, so read it with GET; one that the application \
                      fills has computed = true";
        let computed = self.compute_timeout.map(|timeout| Computed(self, timeout));
        computed.ok_or_else(|| Failure::new(Code::BadRequest, detail))
    }
}

impl Node {
    /// A parent's token with its cache. One of a cache that the caller may not use counts as none.
    pub(crate) fn parent(
        &self,
        grant: &Grant,
        text: &[u8],
    ) -> Result<Option<(Arc<Served>, Token)>, Failure> {
        let token = parse_token(text)?;
        let served = self.caches.get(token.cache()).filter(|_| grant.sees(token.cache()));
        Ok(served.map(|served| (served.clone(), token)))
    }
}

impl Fetched {
    #[inline]
    pub(crate) fn found(found: Lookup<Row>) -> Self {
        let state = match found.value() {
            None => "absent",
            Some(_) if found.is_stale() => "stale",
            Some(_) => "hit",
        };
        Self { state, found: Some(found), token: None, span: Duration::ZERO }
    }

    pub(crate) fn busy(span: Duration) -> Self {
        Self { state: "busy", found: None, token: None, span }
    }
}

impl Computed<'_> {
    #[inline]
    pub(crate) fn fetch_local(self, who: Who, key: &str) -> Option<Fetched> {
        self.0.timed_if_found(|| self.0.cache.client(who).fetch_local(key)).map(Fetched::found)
    }

    /// A node that is `draining` holds nobody, since the fill could no longer reach it.
    pub(crate) async fn fetch(
        self,
        draining: &CancellationToken,
        who: Who,
        key: &String,
        wait: Duration,
        parent: Option<(Arc<Served>, Token)>,
    ) -> Result<Fetched, Failure> {
        let _timer = self.0.latency.sample();
        let parent = match &parent {
            Some((served, token)) => served.cache.parent(token).await,
            None => None,
        };
        let fetch = tokio::select! {
            biased;
            fetch = self.0.cache.client(who).fetch(key, wait, parent.as_ref()) => fetch?,
            () = draining.cancelled(), if !wait.is_zero() => {
                return Err(Failure::new(Code::ShuttingDown, "this node is shutting down"));
            }
        };
        Ok(match fetch {
            Fetch::Found(found) => Fetched::found(found),
            Fetch::Refresh(old, token) => {
                Fetched { token: Some(token), span: self.1, ..Fetched::found(old) }
            }
            Fetch::Miss(token) => {
                Fetched { state: "miss", found: None, token: Some(token), span: self.1 }
            }
            Fetch::Busy(span) => Fetched::busy(span),
        })
    }

    /// The token that was sent with this key.
    pub(crate) fn token(self, key: &str, text: &[u8]) -> Result<Token, Failure> {
        let token = parse_token(text)?;
        if (token.cache(), token.key()) != (self.0.cache.name(), key) {
            let detail = format!("that token is for {}:{}", token.cache(), token.key());
            return Err(Failure::new(Code::BadToken, detail));
        }
        Ok(token)
    }

    /// The value that a caller has sent, if it is within the limits.
    pub(crate) fn value(
        self,
        body: impl Into<Box<[u8]>> + AsRef<[u8]>,
        content_type: Option<&str>,
        tags: Vec<String>,
    ) -> Result<Row, Failure> {
        if tags.len() > MAX_TAGS || tags.iter().any(|tag| tag.len() > MAX_KEY_BYTES) {
            let detail =
                format!("a value has at most {MAX_TAGS} tags of {MAX_KEY_BYTES} bytes each");
            return Err(Failure::new(Code::TooLarge, detail));
        }
        if body.as_ref().len() as u64 > self.0.max_value {
            let detail = format!("the value is over max_value, {} bytes", self.0.max_value);
            return Err(Failure::new(Code::TooLarge, detail));
        }
        if self.0.origin != self.0.cache.name() {
            self.0.tagger().warn_of_unfollowed(&tags);
        }
        let content_type = content_type.filter(|it| it.len() <= MAX_KEY_BYTES);
        Ok(Row::opaque(body, content_type).with_tags(tags))
    }

    /// A failure is that of its own key, so that one broken function opens no breaker for the rest.
    pub(crate) async fn release(self, token: &Token, unused: bool) -> Result<bool, Failure> {
        let failure = || OriginError::declined("the application's computation of a value failed");
        Ok(self.0.cache.release(token, (!unused).then(failure)).await?)
    }

    /// Says whether the value was set. With no `life` it does not expire.
    pub(crate) async fn set(
        self,
        key: &String,
        row: Row,
        life: Option<Duration>,
        only_if: Option<OnlyIf>,
    ) -> Result<bool, Failure> {
        let (cache, life, mut is_set) = (&self.0.cache, life.unwrap_or(Duration::MAX), true);
        match only_if {
            None => cache.insert_for(key, row, life).await?,
            Some(wanted) => {
                let choose = |held: Option<&Lookup<Row>>| {
                    is_set = held.is_some() == (wanted == OnlyIf::Present);
                    if is_set { Edit::Put(row.clone(), life) } else { Edit::Leave }
                };
                cache.edit(key, choose).await?;
            }
        }
        Ok(is_set)
    }

    /// Gives the new number. A key with no value counts as 0, and the expiry stays as it is.
    pub(crate) async fn increment(self, key: &String, by: i64) -> Result<i64, Failure> {
        let mut sum = Ok(by);
        let choose = |held: Option<&Lookup<Row>>| {
            let before = held.and_then(Lookup::value).map_or(Some(0), |row| integer(row.body()));
            sum = before.ok_or(NOT_AN_INTEGER).and_then(|before| {
                before.checked_add(by).ok_or("increment or decrement would overflow")
            });
            let row = |sum: i64| Row::opaque(sum.to_string().into_bytes(), Some("text/plain"));
            sum.map_or(Edit::Leave, |sum| Edit::Replace(row(sum)))
        };
        self.0.cache.edit(key, choose).await?;
        sum.map_err(|why| Failure::new(Code::BadValue, why))
    }

    /// Says whether anything changed. With no `life`, the value no longer expires.
    pub(crate) async fn expire(
        self,
        key: &String,
        life: Option<Duration>,
    ) -> Result<bool, Failure> {
        let mut changes = false;
        let choose = |held: Option<&Lookup<Row>>| {
            changes = held.is_some_and(|it| life.is_some() || it.fresh_for() < AS_GOOD_AS_NEVER);
            if changes { Edit::Expire(life.unwrap_or(Duration::MAX)) } else { Edit::Leave }
        };
        self.0.cache.edit(key, choose).await?;
        Ok(changes)
    }
}

pub(crate) const NOT_AN_INTEGER: &str = "value is not an integer or out of range";

/// As Redis reads one: only in the spelling that it would write itself.
pub(crate) fn integer(text: &[u8]) -> Option<i64> {
    let number: i64 = str::from_utf8(text).ok()?.parse().ok()?;
    (number.to_string().as_bytes() == text).then_some(number)
}

fn parse_token(text: &[u8]) -> Result<Token, Failure> {
    let token = str::from_utf8(text).unwrap_or_default().parse();
    token.map_err(|error: seawall::Error| Failure::new(Code::BadToken, error))
}

pub(crate) fn wait_of(millis: u64) -> Result<Duration, Failure> {
    let over = || {
        let detail = format!("a command waits for at most {} ms", MAX_WAIT.as_millis());
        Failure::new(Code::BadRequest, detail)
    };
    Some(Duration::from_millis(millis)).filter(|wait| *wait <= MAX_WAIT).ok_or_else(over)
}

/// The most that a value's tags and content type add to its encoding. `max_value` is of the body.
pub(super) const WRAPPING: u64 = ((MAX_TAGS + 2) * (MAX_KEY_BYTES + 3)) as u64;
