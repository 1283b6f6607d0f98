//! What a listener rule asks of a request.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Host,
    Path,
    /// The header of this name.
    Header(String),
    Method,
    /// Its values read `key=value`, or `value` for any key.
    Query,
    SourceIp,
}

/// It is met by any one of its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub field: Field,
    pub values: Vec<String>,
    /// Whether they are `RegexValues`, and not patterns with `*` and `?`.
    pub regex: bool,
}

impl Condition {
    pub fn new(field: Field, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { field, values: values.into_iter().map(Into::into).collect(), regex: false }
    }

    pub fn regex(field: Field, expression: &str) -> Self {
        Self { regex: true, ..Self::new(field, [expression]) }
    }

    /// A path and all below it, as the load balancer controller spells that.
    pub fn prefix(path: &str) -> Self {
        match path.strip_suffix('/').unwrap_or(path) {
            "" => Self::new(Field::Path, ["/*"]),
            stem => Self::new(Field::Path, [stem.to_owned(), format!("{stem}/*")]),
        }
    }

    /// The meter's requests have only a path and perhaps a host, and meet no regular expression.
    pub(super) fn is_met_by(&self, host: Option<&str>, path: &str) -> bool {
        let any = |text: &str| !self.regex && self.values.iter().any(|it| fits(it.as_bytes(), text.as_bytes()));
        match self.field {
            Field::Host => host.is_none_or(any),
            Field::Path => any(path),
            Field::Header(_) | Field::Method | Field::Query | Field::SourceIp => false,
        }
    }
}

fn fits(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern.split_first(), text.split_first()) {
        (None, rest) => rest.is_none(),
        (Some((b'*', pattern)), _) => (0..=text.len()).any(|skipped| fits(pattern, &text[skipped..])),
        (Some((wanted, pattern)), Some((found, text))) => (wanted == found || *wanted == b'?') && fits(pattern, text),
        (Some(_), None) => false,
    }
}
