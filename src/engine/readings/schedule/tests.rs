use super::*;
use crate::engine::readings::Priority::{Held, Urgent};

const T0: Time = Time::from_secs(1000);

fn read(group: &str, what: Aspect) -> Read {
    Read { group: group.into(), what }
}

fn from(namespace: &str) -> Source {
    Source { namespace: namespace.into(), role: None }
}

/// Runs health jobs until none is wanted, and returns their groups in order.
fn drain(schedule: &mut Schedule) -> Vec<Name> {
    let (mut now, mut order) = (T0, Vec::new());
    while !schedule.wanted.is_empty() {
        now = now + Duration::from_millis(10);
        let Ok(mut job) = schedule.next(now) else { continue };
        assert_eq!(schedule.call(&mut job, now), None);
        schedule.end(&job);
        schedule.delivered(read(&job.group, Aspect::Health), now);
        order.push(job.group);
    }
    order
}

#[test]
fn waiters_share_one_reading() {
    let (mut schedule, health) = (Schedule::new(1.0, 10, T0), read("a", Aspect::Health));
    (0..100).for_each(|_| assert_eq!(schedule.urge(&health, &from("shop"), Urgent.into(), T0, T0), Status::Pending));
    assert_eq!(drain(&mut schedule), ["a"]);
    assert_eq!(schedule.urge(&health, &from("shop"), Urgent.into(), T0, T0), Status::Done);
}

#[test]
fn namespaces_take_turns_and_waiters_come_first() {
    let mut schedule = Schedule::new(1.0, 1, T0);
    schedule.warm(&read("0", Aspect::Health), &from("idle"), Want::poll(Purpose::Edit, T0), Duration::ZERO, T0);
    for (group, namespace) in [("a1", "busy"), ("a2", "busy"), ("a3", "busy"), ("b", "quiet")] {
        schedule.urge(&read(group, Aspect::Health), &from(namespace), Urgent.into(), T0, T0);
    }
    assert_eq!(drain(&mut schedule), ["a1", "b", "a2", "a3", "0"]);
}

#[test]
fn holds_leave_tokens_for_a_write_that_waits() {
    let mut schedule = Schedule::new(1.0, 10, T0);
    for group in 0..50 {
        schedule.urge(&read(&group.to_string(), Aspect::Health), &from("shop"), Held.into(), T0, T0);
    }
    while schedule.next(T0).is_ok() {}
    schedule.urge(&read("9", Aspect::Health), &from("shop"), Urgent.into(), T0, T0);
    assert_eq!(schedule.next(T0).unwrap().group, "9");
}

#[test]
fn a_failure_is_reported_at_once_until_it_is_time_to_retry() {
    let (mut schedule, bad) = (Schedule::new(1.0, 10, T0), read("bad", Aspect::Rules));
    schedule.urge(&bad, &from("shop"), Urgent.into(), T0, T0);
    let job = schedule.next(T0).unwrap();
    schedule.end(&job);
    schedule.failed(&job, T0);
    assert_eq!(schedule.urge(&bad, &from("shop"), Urgent.into(), T0, T0), Status::Failed);
    assert!(schedule.next(T0).is_err());
    assert_eq!(schedule.next(T0 + Duration::from_secs(1)).unwrap().task, Task::Locate);
}

#[test]
fn an_old_failure_stops_counting_once_other_readings_succeed() {
    let (mut schedule, bad) = (Schedule::new(1.0, 10, T0), read("bad", Aspect::Health));
    schedule.urge(&bad, &from("shop"), Urgent.into(), T0, T0);
    let job = schedule.next(T0).unwrap();
    schedule.end(&job);
    schedule.failed(&job, T0);
    let later = T0 + Duration::from_secs(60);
    assert_eq!(schedule.urge(&bad, &from("shop"), Urgent.into(), later, later), Status::Retrying);
    schedule.delivered(read("good", Aspect::Health), later);
    assert_eq!(schedule.urge(&bad, &from("shop"), Urgent.into(), later, later), Status::Pending);
}

#[test]
fn a_group_that_has_left_its_balancer_is_looked_for_before_it_counts_as_idle() {
    let (mut schedule, rules) = (Schedule::new(100.0, 100, T0), read("a", Aspect::Rules));
    schedule.locations.walked(&"lb".into(), &["a".into()].into(), 2);
    schedule.urge(&rules, &from("shop"), Urgent.into(), T0, T0);
    let walk = schedule.next(T0).unwrap();
    schedule.end(&walk);
    assert!(schedule.walked(&walk, &"lb".into(), &BTreeSet::new(), 2).is_empty());
    assert_eq!(schedule.next(T0).unwrap().task, Task::Locate);
}

#[test]
fn polls_take_turns_by_purpose_and_the_longest_wait_is_looked_at_first() {
    let mut schedule = Schedule::new(1.0, 1, T0);
    let polls = [("new", Purpose::Denial, 1), ("old", Purpose::Denial, 14), ("older", Purpose::Denial, 15)];
    for (group, purpose, age) in
        polls.into_iter().chain([("bridge", Purpose::Bridge, 2), ("theirs", Purpose::Standby, 20)])
    {
        let want = Want::poll(purpose, T0 - Duration::from_secs(age));
        schedule.warm(&read(group, Aspect::Health), &from("shop"), want, Duration::ZERO, T0);
    }
    assert_eq!(drain(&mut schedule), ["older", "bridge", "old", "new", "theirs"]);
}

#[test]
fn a_replica_on_standby_reads_only_with_a_full_bucket() {
    let mut schedule = Schedule::new(1.0, 10, T0);
    schedule.limiter.spend(2.0, T0);
    schedule.warm(&read("a", Aspect::Health), &from("shop"), Want::poll(Purpose::Standby, T0), Duration::ZERO, T0);
    assert!(schedule.next(T0 + Duration::from_secs(1)).is_err());
    assert!(schedule.next(T0 + Duration::from_secs(2)).is_ok());
}
