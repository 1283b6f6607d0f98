//! The `kube-belay.io/` keys that users put on their objects.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::{Amount, Time, Timing, excerpt};

pub const KEY_PREFIX: &str = "kube-belay.io/";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Off,
    #[default]
    Audit,
    Enforce,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Audit => "audit",
            Self::Enforce => "enforce",
        }
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Off, Self::Audit, Self::Enforce]
            .into_iter()
            .find(|mode| mode.as_str().eq_ignore_ascii_case(text.trim()))
            .ok_or("off, audit or enforce")
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values {
    pub mode: Option<Mode>,
    pub allow_until: Option<Time>,
    pub allow_zero: Option<bool>,
    pub strict: Option<bool>,
    pub settle: Option<Duration>,
    pub min_healthy: Option<Amount>,
    pub sidecar: Option<bool>,
    pub catch: Option<bool>,
    /// One sentence for each key that could not be used as written.
    pub problems: Vec<String>,
}

/// One object's keys. Most objects have none, and then this is one null pointer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(Option<Arc<Values>>);

impl Settings {
    /// Reads the keys under the prefix, and passes over all others.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut values = Values::default();
        for (key, text) in pairs {
            let Some(short) = key.strip_prefix(KEY_PREFIX) else { continue };
            if let Err(expected) = values.set(short, text.trim()) {
                values.problems.push(format!("{}={:?} is ignored: expected {expected}", excerpt(key), excerpt(text)));
            }
        }
        values.problems.truncate(4);
        Self((values != Values::default()).then(|| Arc::new(values)))
    }

    pub fn values(&self) -> Option<&Values> {
        self.0.as_deref()
    }

    pub(crate) fn allow_until(&self) -> Option<Time> {
        self.values()?.allow_until
    }

    pub(crate) fn without_override(&self) -> Self {
        Self(self.values().map(|values| Arc::new(Values { allow_until: None, ..values.clone() })))
    }
}

impl Values {
    fn set(&mut self, key: &str, text: &str) -> Result<(), &'static str> {
        match key {
            "mode" => self.mode = Some(text.parse()?),
            "allow-until" => {
                let time: jiff::Timestamp = text.parse().or(Err("an RFC 3339 time such as 2030-01-02T15:04:05Z"))?;
                self.allow_until = Some(time.into());
            }
            "allow-zero" => self.allow_zero = Some(flag(text, "true", "false").ok_or("\"true\" or \"false\"")?),
            "strict" => self.strict = Some(flag(text, "true", "false").ok_or("\"true\" or \"false\"")?),
            "catch" => self.catch = Some(flag(text, "true", "false").ok_or("\"true\" or \"false\"")?),
            "sidecar" => self.sidecar = Some(flag(text, "enabled", "disabled").ok_or("enabled or disabled")?),
            "settle" => {
                let settle = humantime::parse_duration(text).or(Err("a duration such as 90s or 10m"))?;
                if settle > Timing::LONGEST_SETTLE {
                    self.problems.push(format!("{KEY_PREFIX}settle={:?} is cut to the limit of 1h", excerpt(text)));
                }
                self.settle = Some(settle.min(Timing::LONGEST_SETTLE));
            }
            "min-healthy" => {
                let amount = Amount::parse(text).filter(|amount| !matches!(amount, Amount::Percent(101..)));
                self.min_healthy = Some(amount.ok_or("a count such as 2, or a percentage up to 100%")?);
            }
            // Written by the guard and its commands.
            "held" | "hold" | "allow-reason" => {}
            _ => return Err("one of the keys mode, allow-until, allow-zero, strict, catch, settle and min-healthy"),
        }
        Ok(())
    }
}

fn flag(text: &str, yes: &str, no: &str) -> Option<bool> {
    [(yes, true), (no, false)].into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| value)
}

#[derive(Clone, Debug, Default)]
pub struct NamespaceInfo {
    pub terminating: bool,
    pub settings: Settings,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_named_and_spoils_no_other_key() {
        let settings = Settings::parse([("kube-belay.io/settle", "soon"), ("kube-belay.io/strict", " True ")]);
        let values = settings.values().unwrap();
        assert_eq!((values.settle, values.strict), (None, Some(true)));
        assert_eq!(
            values.problems,
            [r#"kube-belay.io/settle="soon" is ignored: expected a duration such as 90s or 10m"#]
        );
    }

    #[test]
    fn a_misspelt_key_is_named() {
        let settings = Settings::parse([("kube-belay.io/allow_zero", "true"), ("example.com/mode", "off")]);
        assert!(settings.values().unwrap().problems[0].starts_with("kube-belay.io/allow_zero="));
        assert_eq!(settings.values().unwrap().mode, None);
    }
}
