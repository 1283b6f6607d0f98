//! Which declared rule a live one came from. ELBv2 does not say, so they are told apart by their conditions.

use std::cmp::Reverse;

use super::{BackendRef, LiveRule, Name};

/// The requests that an ALB rule takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    /// The first host and path, the latter without the ending that makes it a prefix.
    pub host: Name,
    pub path: Name,
    /// It has conditions besides host and path.
    pub conditional: bool,
    /// Every value of every condition, sorted.
    pub values: Vec<Condition>,
}

/// One value or regular expression of a rule's condition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Condition {
    Host(Name),
    Path(Name),
    /// A header, a query parameter, the method or the source address, and its value.
    Other(Name, Name),
}

impl Condition {
    pub(crate) fn host(value: &str) -> Self {
        Self::Host(value.to_ascii_lowercase().into())
    }

    pub(crate) fn header(name: &str, value: &str) -> Self {
        Self::Other(format!("header {}", name.to_ascii_lowercase()).into(), value.into())
    }

    pub(crate) fn query(key: &str, value: &str) -> Self {
        Self::Other(format!("query {key}").into(), value.into())
    }

    pub(crate) fn method(value: &str) -> Self {
        Self::Other("method".into(), value.into())
    }

    pub(crate) fn source(value: &str) -> Self {
        Self::Other("source".into(), value.into())
    }

    /// The patterns that the load balancer controller writes for a path prefix.
    pub(crate) fn prefix(path: &str) -> Vec<Self> {
        let stem = path.trim_end_matches('/');
        let bare = (!stem.is_empty()).then(|| stem.into());
        bare.into_iter().chain([format!("{stem}/*").into()]).map(Self::Path).collect()
    }

    fn is_other(&self) -> bool {
        matches!(self, Self::Other(..))
    }
}

impl Matcher {
    pub fn new(host: &str, path: &str, conditional: bool) -> Self {
        Self { host: host.into(), path: path.trim_end_matches(['*', '/']).into(), conditional, values: Vec::new() }
    }

    pub(crate) fn of(mut values: Vec<Condition>) -> Self {
        values.sort();
        values.dedup();
        values.shrink_to_fit();
        let host = values.iter().find_map(|it| if let Condition::Host(host) = it { Some(&**host) } else { None });
        let path = values.iter().find_map(|it| if let Condition::Path(path) = it { Some(&**path) } else { None });
        let first =
            Self::new(host.unwrap_or_default(), path.unwrap_or_default(), values.iter().any(Condition::is_other));
        Self { values, ..first }
    }

    /// How many values of some sort only one of the two has.
    fn differences(&self, other: &Self, counts: fn(&Condition) -> bool) -> usize {
        let lacks = |a: &Self, b: &Self| a.values.iter().filter(|it| counts(it) && !b.values.contains(it)).count();
        lacks(self, other) + lacks(other, self)
    }
}

/// How like a declared rule a live one is. The fields are in the order in which they count.
///
/// Equality would be too much to ask: a Gateway adds hosts and source addresses of its own, and EKS Auto Mode may
/// spell conditions differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Likeness {
    /// The live rule could have come from the declared one.
    pub plausible: bool,
    both_or_neither_conditional: bool,
    other_differences: Reverse<usize>,
    same_host: bool,
    differences: Reverse<usize>,
    on_its_listener: bool,
    width_difference: Reverse<usize>,
}

pub(super) fn likeness(backend_ref: &BackendRef, rule: &LiveRule) -> Likeness {
    let of_conditions = |(declared, live): (&Matcher, &Matcher)| {
        let covers = |wide: &str, host: &str| wide.strip_prefix('*').is_some_and(|domain| host.ends_with(domain));
        let same_host = declared.host == live.host;
        let within =
            declared.host.is_empty() || covers(&declared.host, &live.host) || covers(&live.host, &declared.host);
        Likeness {
            plausible: declared.path == live.path && (same_host || within),
            both_or_neither_conditional: declared.conditional == live.conditional,
            other_differences: Reverse(declared.differences(live, Condition::is_other)),
            same_host,
            differences: Reverse(declared.differences(live, |_| true)),
            ..Likeness::default()
        }
    };
    let conditions = match (&backend_ref.matcher, &rule.matcher) {
        (Some(first), Some(live)) => {
            [first].into_iter().chain(&backend_ref.alternatives).map(|it| (it, live)).map(of_conditions).max()
        }
        (None, None) => Some(Likeness { plausible: true, ..Likeness::default() }),
        _ => None,
    };
    Likeness {
        on_its_listener: backend_ref.listeners.is_empty()
            || rule.listener.is_none_or(|port| backend_ref.listeners.contains(&port)),
        width_difference: Reverse(backend_ref.width.abs_diff(rule.groups)),
        ..conditions.unwrap_or_default()
    }
}

/// For each live rule, how like it the nearest declared rule is. Absent where none can have made it: the controller
/// writes every rule that names one of its own groups, but anyone may write one for a `hand_made` group.
pub(super) fn nearest(backend_refs: &[BackendRef], rules: &[LiveRule], hand_made: bool) -> Vec<Option<Likeness>> {
    let declared = || backend_refs.iter().filter(|backend_ref| backend_ref.route.is_some());
    let best =
        |rule| declared().map(|backend_ref| likeness(backend_ref, rule)).max().filter(|it| it.plausible || !hand_made);
    rules.iter().map(best).collect()
}

/// The live rules behind each backendRef. Each goes to the declared rules that are most like it, or else to a backendRef of its own.
pub(super) fn pair_up<'a>(
    backend_refs: &[BackendRef],
    rules: &'a [LiveRule],
    hand_made: bool,
) -> Vec<Vec<&'a LiveRule>> {
    let nearest = nearest(backend_refs, rules, hand_made);
    let twins = |backend_ref: &BackendRef| {
        let belongs = |(rule, nearest): &(&LiveRule, &Option<Likeness>)| match backend_ref.route {
            Some(_) => Some(likeness(backend_ref, rule)) == **nearest,
            None => nearest.is_none() && backend_ref.rule == rule.id,
        };
        rules.iter().zip(&nearest).filter(belongs).map(|(rule, _)| rule).collect()
    };
    backend_refs.iter().map(twins).collect()
}
