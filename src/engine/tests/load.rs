//! Waits at the shipped rate, with an AWS that answers in 100 to 400 ms and load balancers that have a listener.

use super::bridges::put_bridge;
use super::*;

fn loaded(prepare: impl FnOnce(&mut Rig)) -> Rig {
    let mut rig = Rig::new();
    (rig.account.is_slow, rig.account.listeners) = (true, 1);
    prepare(&mut rig);
    rig.wait(900.0);
    rig
}

#[test]
fn an_urgent_reading_waits_for_one_call_of_a_long_sweep_at_most() {
    let mut rig = loaded(|rig| (rig.add_group("idle", "idle"), rig.account.listeners = 50).0);
    let is_amid_a_walk = |rig: &Rig| {
        let (_, call) = rig.account.calls.last().unwrap();
        call.group == "idle"
            && matches!(&call.operation, Operation::DescribeRules { listener, .. } if listener.arn == "20")
    };
    while !is_amid_a_walk(&rig) {
        rig.wait(0.1);
    }
    rig.account.calls.clear();
    rig.review(Change { dry_run: true, ..to_zero("v1") });
    rig.wait(2.0);
    let place = rig.account.calls.iter().position(|(_, call)| call.operation == Operation::DescribeTargetHealth);
    assert!(matches!(place, Some(0 | 1)), "{:?}", rig.account.calls);
    assert_eq!(rig.answer(), (Action::Hold, Reason::ReplacementsRegistering));
}

#[test]
fn a_hold_behind_a_load_balancer_with_fifty_listeners_clears() {
    let mut rig = loaded(|rig| rig.account.listeners = 50);
    rig.declare(0);
    rig.hold(to_zero("v1"));
    rig.account.share = Share::NONE;
    assert!(rig.wait_for_the_wake_up() < 290.0);
    rig.review(to_zero("v1"));
    assert_eq!(rig.answer(), (Action::Allow, Reason::NoTraffic));
}

fn behind_many_groups(count: usize) -> Rig {
    loaded(|rig| (1..count).for_each(|it| rig.add_group("shop", &format!("web-{it}"))))
}

#[test]
fn a_hold_behind_many_target_groups_clears() {
    for count in [20, 40] {
        let mut rig = behind_many_groups(count);
        rig.hold(to_zero("v1"));
        rig.health[1] = Health::Healthy;
        let waited = rig.wait_for_the_wake_up();
        assert!(waited < 3.0 * count as f64, "{waited}");
        rig.wait(1.0);
        rig.review(Change { dry_run: true, ..to_zero("v1") });
        assert_eq!(rig.answer(), (Action::Allow, Reason::CapacityRemains));
    }
}

#[test]
fn a_bridge_behind_many_target_groups_ends() {
    let mut rig = behind_many_groups(40);
    put_bridge(&mut rig);
    rig.select(revision("v2"));
    rig.wait(15.0);
    rig.health[1] = Health::Healthy;
    assert!(rig.wait_for_a_call() < 120.0);
    assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::DeleteSlice { .. }));
}

#[test]
fn a_reading_is_kept_only_while_its_sisters_are_on_their_way() {
    let mut rig = behind_many_groups(20);
    rig.hold(to_zero("v1"));
    rig.health[1] = Health::Healthy;
    rig.wait_for_the_wake_up();
    rig.aws = Aws::Fails;
    rig.wait(40.0);
    let has_fresh =
        |group: &Name| rig.evidence.has_fresh(&Read { group: group.clone(), what: Aspect::Health }, rig.now);
    assert!(!rig.account.groups.keys().any(has_fresh));
}

#[test]
fn a_hold_clears_soon_while_aws_throttles_most_calls() {
    for throttles in [0.5, 0.7] {
        let lateness = |seed| {
            let mut rig = loaded(|rig| rig.put_pod(1, false));
            rig.account.dice.seed(seed);
            rig.account.throttles = throttles;
            rig.declare(0);
            rig.hold(to_zero("v1"));
            rig.wait(20.0 + seed as f64);
            rig.account.share = Share::NONE;
            (rig.wait_for_the_wake_up() - 60.0).round() as u32
        };
        let mut late: Vec<_> = (0..20).map(lateness).collect();
        late.sort_unstable();
        assert!(late[late.len() * 9 / 10 - 1] <= 30, "{throttles}: {late:?}");
    }
}

#[test]
fn a_bridge_ends_soon_after_its_targets_turn_healthy_however_many_holds_stand() {
    for (holds, age) in [(6, 5.0), (6, 100.0), (30, 5.0), (30, 100.0)] {
        let teams: Vec<_> = (0..holds).map(|it| format!("team-{it}")).collect();
        let mut rig = loaded(|rig| teams.iter().for_each(|team| rig.copy_to(team)));
        for team in &teams {
            rig.hold(Change { object: ObjectId::new(Kind::ReplicaSet, team.as_str(), "v1"), ..to_zero("v1") });
        }
        put_bridge(&mut rig);
        rig.select(revision("v2"));
        rig.wait(age);
        rig.account.health.insert("web".into(), [Health::Healthy; 2]);
        let waited = rig.wait_for_a_call();
        assert!(waited <= 10.0, "{waited} s beside {holds} holds");
        assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::DeleteSlice { .. }));
    }
}

fn begins_a_walk_for_web((_, call): &(Time, ElbCall)) -> bool {
    call.group == "web" && matches!(call.operation, Operation::DescribeListeners { .. })
}

/// The sweep has just begun on the ten listeners of `web`, and eight other teams' scale-downs come.
fn amid_a_sweep_and_other_holds() -> Rig {
    let teams: Vec<_> = (0..8).map(|it| format!("team-{it}")).collect();
    let mut rig = loaded(|rig| {
        teams.iter().for_each(|team| rig.copy_to(team));
        rig.account.listeners = 10;
    });
    rig.account.calls.clear();
    while !rig.account.calls.iter().any(begins_a_walk_for_web) {
        rig.wait(0.1);
    }
    for team in &teams {
        rig.review(Change { object: ObjectId::new(Kind::ReplicaSet, team.as_str(), "v1"), ..to_zero("v1") });
    }
    rig.account.calls.clear();
    rig
}

fn wait_and_store_labels(rig: &mut Rig, seconds: f64) {
    rig.wait(seconds);
    while !rig.calls.is_empty() {
        rig.store_labels();
    }
}

#[test]
fn a_sweep_that_other_holds_starve_does_not_keep_a_hold_from_its_load_balancer() {
    let mut rig = amid_a_sweep_and_other_holds();
    rig.declare(0);
    rig.review(to_zero("v1"));
    let start = rig.now;
    while !rig.account.calls.iter().any(begins_a_walk_for_web) && rig.now < start + Duration::from_secs(1800) {
        wait_and_store_labels(&mut rig, 1.0);
    }
    let waited = rig.now.since(start).as_secs();
    assert!(waited < 150, "its rules were first read again after {waited} s");
}

#[test]
fn a_walk_that_was_starved_does_not_count_as_fresh() {
    let mut rig = amid_a_sweep_and_other_holds();
    for _ in 0..900 {
        wait_and_store_labels(&mut rig, 1.0);
        let backend = rig.evidence.backend(&BackendId::Group("web".into())).unwrap();
        let age = rig.now.since(backend.group.as_ref().unwrap().stamp(Aspect::Rules).unwrap().sent);
        assert!(age < Duration::from_secs(60) || !backend.rules_are_fresh(rig.now), "fresh at {age:?}");
    }
}

#[test]
fn a_hold_clears_at_the_smallest_burst_and_at_a_low_rate() {
    for (aws_rate, aws_burst) in [(1.0, 1), (1.0, 2), (0.2, 1), (0.1, 10), (0.05, 3)] {
        let mut rig = loaded(|_| {});
        let policy = Policy { mode: Mode::Enforce, ..Policy::default() };
        rig.engine = Engine::new(Settings { policy, aws_rate, aws_burst }, rig.now);
        rig.declare(0);
        rig.hold(to_zero("v1"));
        rig.account.share = Share::NONE;
        let waited = rig.wait_for_the_wake_up();
        assert!(waited < 60.0 + 15.0 / aws_rate, "{waited} s at {aws_rate} and {aws_burst}");
    }
}
