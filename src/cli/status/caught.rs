//! Caught pods as text: those of one ReplicaSet that stay for one reason share an entry.

use std::collections::BTreeMap;

use crate::cli::output::{Page, RED, YELLOW, count, span};
use crate::guard::status::CaughtView;

pub(super) fn render(page: &mut Page, pods: &[CaughtView], wide: bool) {
    if pods.is_empty() {
        return;
    }
    page.heading("Caught pods");
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for view in pods {
        let record = view.record.as_ref().map(|it| (&it.replica_set, &it.cause, it.overdue));
        let alone = (wide || record.is_none()).then_some(&view.pod);
        groups.entry((&view.pod.namespace, &view.owner, record, &view.reason, alone)).or_default().push(view);
    }
    groups.values().for_each(|group| entry(page, group, wide));
}

/// The oldest pod speaks for the group.
fn entry(page: &mut Page, group: &[&CaughtView], wide: bool) {
    let age = |view: &CaughtView| view.record.as_ref().map(|record| record.age_seconds);
    let Some(view) = group.iter().max_by_key(|view| age(view)) else { return };
    let Some(record) = &view.record else {
        page.styled("  ", RED, format!("{}: unreadable record, so the guard will not release it", view.pod));
        return page.message("    ", &view.message);
    };
    let owner = view.owner.as_ref().map_or_else(|| format!("No owner in {}", view.pod.namespace), ToString::to_string);
    let pods = if wide { format!("pod {}", view.pod.name) } else { count(group.len(), "pod") };
    let reason = view.reason.as_deref().unwrap_or(&record.reason);
    let end = match (view.ends_in_seconds, record.overdue) {
        (Some(seconds), true) => format!("overdue, expected to go in {}", span(seconds)),
        (None, true) => "overdue".into(),
        (Some(seconds), false) if seconds <= record.deadline_in_seconds => {
            format!("expected to go in {}", span(seconds))
        }
        (_, false) => format!("overdue in {}", span(record.deadline_in_seconds)),
    };
    let (set, cause, age) = (&record.replica_set, &record.cause, span(record.age_seconds));
    let line = format!("{owner}: {pods} of {set} kept ({reason}) for {age} after its {cause}, {end}");
    page.styled("  ", if record.overdue { RED } else { YELLOW }, line);
    page.message("    ", &view.message);
}
