use super::*;

const ALLOWED: (Action, Reason) = (Action::Allow, Reason::CapacityRemains);

/// Both pods are healthy, and `v1` is asked to go.
fn reserving() -> Rig {
    let mut rig = Rig::new();
    rig.health = [Health::Healthy; 2];
    rig.wait(20.0);
    rig.review(to_zero("v1"));
    rig
}

fn lease(listed: &[(&str, Time)]) -> Result<ApiReply, ApiError> {
    let reservation = |&(uid, until): &(&str, Time)| Reservation { uid: uid.into(), generation: 0, replicas: 0, until };
    Ok(ApiReply::Lease(listed.iter().map(reservation).collect()))
}

#[test]
fn a_write_passes_once_the_lease_lists_it_and_entries_that_have_lapsed_go() {
    let mut rig = reserving();
    let (past, future) = (rig.now, rig.now + TIMEOUT);
    assert!(matches!(rig.reply(lease(&[("v2", past), ("elsewhere", future)])), ApiCall::ReadLease));
    assert!(rig.answers.is_empty());
    let ApiCall::WriteLease(listed) = rig.reply(Ok(ApiReply::Done)) else { panic!("the Lease was not written") };
    assert_eq!(listed.iter().map(|it| it.uid.as_str()).collect::<Vec<_>>(), ["elsewhere", "v1"]);
    assert_eq!(rig.answer(), ALLOWED);
}

#[test]
fn after_a_conflict_it_is_judged_with_what_the_other_replica_reserved() {
    let mut rig = reserving();
    rig.reply(lease(&[]));
    rig.reply(refused(409));
    assert!(matches!(rig.reply(lease(&[("v2", rig.now + TIMEOUT)])), ApiCall::ReadLease));
    rig.store_labels();
    assert_eq!(rig.answer(), (Action::Refuse, Reason::LastPods));
}

#[test]
fn without_the_right_to_the_lease_two_writes_are_still_ordered_within_the_replica() {
    let mut rig = reserving();
    rig.review(to_zero("v2"));
    assert_eq!(rig.calls.len(), 1);
    rig.reply(refused(403));
    assert_eq!(rig.answer(), ALLOWED);
    rig.reply(refused(403));
    rig.store_labels();
    assert_eq!(rig.answer(), (Action::Refuse, Reason::LastPods));
}

#[test]
fn a_write_of_the_lease_that_gets_no_answer_is_a_hold() {
    let mut rig = reserving();
    rig.reply(lease(&[]));
    rig.reply(Err(ApiError::timed_out()));
    rig.store_labels();
    assert_eq!(rig.answer(), (Action::Hold, Reason::EvidenceUnavailable));
}

/// Kyverno denies with 400, and a ValidatingAdmissionPolicy with 422.
#[test]
fn a_lease_that_an_admission_policy_refuses_holds_nothing_up() {
    for code in [400, 422] {
        let mut rig = Rig::new();
        rig.health = [Health::Healthy; 2];
        rig.wait(20.0);
        rig.review(to_zero("v1"));
        rig.reply(Ok(ApiReply::Lease(Vec::new())));
        assert!(matches!(rig.reply(refused(code)), ApiCall::WriteLease(_)));
        assert_eq!(rig.answer(), (Action::Allow, Reason::CapacityRemains));
    }
}
