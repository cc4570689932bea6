//! Which period an audit covers.

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::Serialize;

use crate::values;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// From `--since`. Older starts are left out.
    since: Option<String>,
    /// The daemons remember every start after this time. `None` if one of them does not tell.
    complete_since: Option<String>,
    #[serde(skip)]
    is_complete: bool,
}

impl Period {
    pub fn new(since: Option<Timestamp>, complete_since: Option<Timestamp>) -> Self {
        Self {
            since: since.map(|it| format!("{it:.0}")),
            complete_since: complete_since.map(|it| format!("{it:.0}")),
            is_complete: complete_since.is_some() && complete_since <= since,
        }
    }

    pub fn describe(&self) -> String {
        const LOGS: &str = "For earlier ones, read the record in the daemons' logs.";
        match (&self.since, &self.complete_since) {
            (Some(since), _) if self.is_complete => {
                format!("This covers the starts since {since}.")
            }
            (Some(since), Some(complete)) => format!(
                "This does not reach back to {since}: it covers all starts only since {complete}. {LOGS}"
            ),
            (None, Some(complete)) => format!("This covers the starts since {complete}. {LOGS}"),
            (_, None) => {
                "Which period this covers is not known, since not every daemon has told.".into()
            }
        }
    }
}

/// A time, or how long ago it was.
pub fn parse_since(text: &str) -> Result<Timestamp> {
    let text = &text.trim().to_ascii_lowercase();
    let with_days = || {
        let span = text.parse::<Span>().ok()?;
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        duration.try_into().ok()
    };
    let ago = values::duration(text).ok().or_else(with_days);
    let time = ago.and_then(|ago| Timestamp::now().checked_sub(ago).ok());
    (time.or_else(|| text.parse().ok()))
        .context("write it like 30m, 24h, 2d or 2026-12-24T18:00:00Z")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_time_or_a_duration() {
        for (text, hours) in [("3h", 3), (" 180m\r", 3), ("1d 2h", 26), ("2D", 48)] {
            let since = parse_since(text).unwrap();
            assert_eq!(Timestamp::now().duration_since(since).as_hours(), hours);
        }
        for text in ["1970-01-02T00:00:00Z", "1970-01-02 01:00+01:00"] {
            assert_eq!(parse_since(text).unwrap().as_second(), 86400);
        }
        for text in [
            "",
            "-1h",
            "noon",
            "1e18",
            "nan",
            "1y",
            "1970-01-02T00:00:00",
        ] {
            assert!(parse_since(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_period_is_called_covered_only_if_the_daemons_remember_all_of_it() {
        let at = |second| Timestamp::from_second(second).ok();
        for (since, complete, words) in [
            (
                at(20),
                at(10),
                "covers the starts since 1970-01-01T00:00:20Z",
            ),
            (None, at(10), "covers the starts since 1970-01-01T00:00:10Z"),
            (at(5), at(10), "only since 1970-01-01T00:00:10Z"),
            (at(5), None, "not known"),
        ] {
            let text = Period::new(since, complete).describe();
            assert!(text.contains(words), "{text}");
        }
    }
}
