//! Reads each target group's live weights once, through the guard's own limiter.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::mpsc;
use std::time::Duration;

use tokio::time::Instant;

use super::survey::Survey;
use crate::cli::Failure;
use crate::cli::output::{count, progress};
use crate::clock::now;
use crate::elb::{self, Reader, Source};
use crate::evidence::{Aspect, BackendId, Name, group_name};

/// After this many failures in a row that are not one group's own, AWS as a whole is taken to be out of reach.
const GIVE_UP_AFTER: u32 = 3;
/// No load balancer takes more calls to read, short of a fault.
const CALLS_FOR_ONE: f64 = 120.0;

pub(super) async fn read(survey: &mut Survey, config: elb::Config) -> Result<(), Failure> {
    let groups = survey.evidence.backends().filter_map(|backend| backend.read(Aspect::Rules));
    let groups: BTreeMap<_, _> =
        groups.filter_map(|read| Some((read.clone(), Source::of(&read, &survey.evidence)?))).collect();
    let (rate, (deliver, facts)) = (config.rate, mpsc::channel());
    let reader = Reader::new(config, &prometheus::Registry::new(), move |fact| drop(deliver.send(fact)))?;
    let running = tokio::spawn(reader.clone().run());

    let (since, mut reported, mut in_a_row) = (now(), None::<Instant>, 0);
    let mut failures: BTreeMap<Name, Vec<&str>> = BTreeMap::new();
    // One at a time: a load balancer's rules cover all its groups, and those then cost no call of their own.
    for (done, (read, source)) in groups.iter().enumerate() {
        if std::io::stderr().is_terminal() || reported.is_none_or(|at| at.elapsed() > Duration::from_secs(10)) {
            progress(&format!(
                "Reading ELBv2 at up to {rate} calls a second: {done} of {} done",
                count(groups.len(), "target group")
            ));
            reported = Some(Instant::now());
        }
        let deadline = Instant::now() + Duration::from_secs_f64(30.0 + CALLS_FOR_ONE / rate);
        let delivered = reader.read(read, source, since, deadline).await;
        facts.try_iter().for_each(|fact| survey.evidence.apply(fact));
        if delivered {
            in_a_row = 0;
            continue;
        }
        let group = survey.evidence.backend(&BackendId::Group(read.group.clone())).and_then(|it| it.group.as_ref());
        let cause = group.and_then(|group| group.rules_error.clone()).unwrap_or("ELBv2 did not answer in time".into());
        in_a_row += u32::from(!cause.contains("NotFound") && !cause.contains("TargetGroupBinding"));
        let names = failures.entry(cause).or_default();
        names.push(group_name(&read.group));
        if in_a_row == GIVE_UP_AFTER {
            let left = groups.len() - done - 1;
            let gave_up = format!("the live weights of {} more: AWS keeps failing", count(left, "target group"));
            survey.unchecked.extend((left > 0).then_some(gave_up));
            break;
        }
    }
    running.abort();
    let lines = failures.iter().map(|(cause, names)| format!("the live weights of {}: {cause}", names.join(", ")));
    survey.unchecked.extend(lines);
    Ok(())
}
