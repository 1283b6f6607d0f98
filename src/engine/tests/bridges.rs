use super::*;

/// The Service picks `v1`, and is asked to pick `v2`.
fn flipping() -> Rig {
    let mut rig = Rig::new();
    rig.select(revision("v1"));
    rig.health[1] = Health::Draining;
    rig.wait(700.0);
    let write = Write::Selector { old: revision("v1"), new: revision("v2") };
    rig.review(Change::new(id(Kind::Service, "web"), "web".into(), write));
    rig
}

fn bridged() -> Rig {
    let mut rig = flipping();
    rig.reply(Ok(ApiReply::Done));
    put_bridge(&mut rig);
    rig
}

pub(super) fn put_bridge(rig: &mut Rig) {
    let slice = Bridge {
        service: "web".into(),
        uid: "slice".into(),
        version: "1".into(),
        created: rig.now,
        flipped: rig.now,
        selector: revision("v2"),
        pods: vec![BridgedPod { name: "v1-0".into(), uid: "v1-0".into(), ip: address(0), ready: true }],
    };
    rig.put(id(Kind::EndpointSlice, "slice"), Object::Bridge(slice));
}

#[test]
fn a_flip_is_admitted_once_its_bridge_is_built_and_a_conflict_is_tried_again() {
    let mut rig = flipping();
    rig.reply(refused(409));
    assert!(rig.answers.is_empty());
    let ApiCall::BuildBridge(flip) = rig.reply(Ok(ApiReply::Done)) else { panic!("no bridge was built") };
    assert_eq!(flip.pods.iter().map(|pod| pod.name.to_name()).collect::<Vec<_>>(), ["v1-0"]);
    assert_eq!(rig.answer(), (Action::Bridge, Reason::ColdFlip));
}

#[test]
fn it_stands_until_a_new_pod_is_healthy() {
    let mut rig = bridged();
    rig.select(revision("v2"));
    rig.wait(100.0);
    assert!(rig.calls.is_empty());
    assert!(rig.reports.iter().any(|report| matches!(report, Report::BridgeTrouble { .. })));

    rig.health[1] = Health::Healthy;
    rig.wait(6.0);
    assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::DeleteSlice { .. }));
    assert!(matches!(rig.reports.last(), Some(Report::BridgeRemoved { .. })));
}

#[test]
fn a_flip_that_only_the_cache_lacked_keeps_its_bridge() {
    let mut rig = bridged();
    rig.cache_is_current = false;
    rig.wait(14.0);
    rig.select(revision("v2"));
    // The Service, its pods, their ReplicaSet and its owner, and the route.
    for _ in 0..5 {
        assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::Confirm(_)));
    }
    rig.wait(5.0);
    assert!(rig.calls.is_empty());
}

#[test]
fn a_removal_that_fails_is_made_again() {
    let mut rig = bridged();
    rig.wait(14.0);
    assert!(matches!(rig.reply(refused(500)), ApiCall::DeleteSlice { .. }));
    assert!(rig.calls.is_empty() && matches!(rig.reports.last(), Some(Report::Failed { .. })));
    rig.wait(1.5);
    assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::DeleteSlice { .. }));
}

#[test]
fn it_follows_the_readiness_of_its_pods() {
    let mut rig = bridged();
    rig.select(revision("v2"));
    rig.put_pod(0, false);
    rig.wait(1.0);
    assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::UpdateSlice { pods, .. } if !pods[0].ready));
}

#[test]
fn a_pod_is_not_taken_out_on_the_word_of_a_cache_that_cannot_be_checked() {
    let mut rig = bridged();
    rig.select(revision("v2"));
    rig.cache_is_current = false;
    rig.put_pod(0, false);
    for _ in 0..3 {
        rig.wait(1.5);
        assert!(matches!(rig.reply(refused(500)), ApiCall::Confirm(id) if id.name == "v1-0"));
    }
}

#[test]
fn a_removal_confirms_the_replica_set_that_its_checks_bring_to_light() {
    let mut rig = bridged();
    (rig.health[1], rig.cache_is_current) = (Health::Healthy, false);
    rig.wait(14.0);
    rig.select(revision("v2"));
    // A review has the group's health read meanwhile.
    rig.cache_is_current = true;
    rig.review(Change { dry_run: true, ..to_zero("v1") });
    rig.cache_is_current = false;
    let mut calls = Vec::new();
    while !matches!(calls.last(), Some(ApiCall::DeleteSlice { .. })) {
        calls.push(rig.reply(Ok(ApiReply::Done)));
    }
    let is_of_v2 = |call: &ApiCall| matches!(call, ApiCall::Confirm(it) if *it == id(Kind::ReplicaSet, "v2"));
    assert!(calls.iter().any(is_of_v2), "{calls:?}");
}

#[test]
fn a_replica_with_a_stale_cache_neither_removes_nor_extends_one_that_it_takes_for_finished() {
    let mut rig = bridged();
    let slice = rig.evidence.namespace("shop").unwrap().bridges().next().unwrap().1.clone();
    let follows = Follows { selector: revision("v1"), need: 1 };
    rig.put(id(Kind::EndpointSlice, "slice"), Object::FollowingBridge(slice, follows));
    rig.select(revision("v2"));
    (rig.health[1], rig.stale) = (Health::Healthy, Some("a watch is down".into()));
    rig.wait(10.0);
    let old = rig.evidence.pod(&id(Kind::Pod, "v1-0")).unwrap().clone();
    let newcomer = Pod { name: "v1-1".into(), uid: "v1-1".into(), ips: [Some(address(7)), None], ..old };
    rig.put(id(Kind::Pod, "v1-1"), Object::Pod(newcomer));
    rig.wait(2.0);
    assert!(rig.calls.is_empty());
    rig.stale = None;
    rig.wait_for_a_call();
    assert!(matches!(rig.reply(Ok(ApiReply::Done)), ApiCall::DeleteSlice { .. }));
}
