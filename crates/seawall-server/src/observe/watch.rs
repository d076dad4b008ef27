//! Logs each trouble of a cache or a list once, and once more when it is over. It also notes
//! when entries were lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::{Duration, Instant, sleep};

use super::health::{Kind, Trouble, troubles};
use crate::listen::App;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A trouble that comes back within this time is the same one, and is not logged again.
const OVER_AFTER: Duration = Duration::from_secs(5);

pub(crate) async fn watch(app: Arc<App>) {
    // A trouble that turns from refusals to failures is logged again, since that names the cause.
    let mut troubled = BTreeMap::<String, (Kind, Instant)>::new();
    loop {
        let (now, node) = (Instant::now(), app.live.node());
        app.losses.look_at(&node);
        for Trouble { kind, subjects, sentence } in troubles(&node) {
            let mut is_news = false;
            for subject in subjects {
                let known = troubled.get(&subject).map(|(kind, _)| *kind);
                is_news |= known < Some(kind);
                troubled.insert(subject, (known.map_or(kind, |it| it.max(kind)), now));
            }
            if is_news {
                tracing::warn!("{sentence}");
            }
        }
        for (subject, _) in troubled.extract_if(.., |_, (_, seen)| now - *seen > OVER_AFTER) {
            tracing::info!("{subject} is well again");
        }
        drop(node);
        sleep(LOOK_EVERY).await;
    }
}
