use super::*;

const T0: Time = Time::from_secs(1000);

/// The group `web` has been located, and its load balancer is about to be walked.
fn walking() -> Readings {
    let mut readings = Readings::new(Rates { rate: 1000.0, burst: 1000 }, T0);
    readings.urge(&Read { group: "web".into(), what: Aspect::Rules }, &Source::default(), Priority::Urgent, T0, T0);
    assert!(call(&mut readings, 0, Ok(ElbReply::Balancer(Some("lb".into())))).1.is_empty());
    readings
}

fn call(readings: &mut Readings, second: u64, result: Result<ElbReply, ElbError>) -> (Operation, Vec<Fact>) {
    let now = T0 + Duration::from_secs(second);
    let (job, call) = readings.poll_call(now).expect("no call is made");
    (call.operation, readings.replied(job, result, now))
}

fn listener(arn: &str) -> Listener {
    Listener { arn: arn.into(), port: None }
}

fn page(listeners: &[&str], rules: &[&str], marker: Option<&str>) -> Result<ElbReply, ElbError> {
    let rules = rules.iter().map(|id| ("web".into(), LiveRule { id: (*id).into(), ..LiveRule::default() })).collect();
    Ok(ElbReply::Page {
        listeners: listeners.iter().copied().map(listener).collect(),
        rules,
        marker: marker.map(String::from),
    })
}

#[test]
fn a_walk_reads_every_page_of_every_listener_and_is_as_old_as_its_first_call() {
    let mut readings = walking();
    let listeners =
        |marker: Option<&str>| Operation::DescribeListeners { balancer: "lb".into(), marker: marker.map(String::from) };
    let rules = |arn, marker: Option<&str>| Operation::DescribeRules {
        listener: listener(arn),
        marker: marker.map(String::from),
    };
    assert_eq!(call(&mut readings, 1, page(&["a"], &["a"], Some("2"))).0, listeners(None));
    assert_eq!(call(&mut readings, 2, page(&["b"], &[], None)).0, listeners(Some("2")));
    assert_eq!(call(&mut readings, 3, page(&[], &["a/1"], Some("2"))).0, rules("a", None));
    assert_eq!(call(&mut readings, 4, page(&[], &["a"], None)).0, rules("a", Some("2")));

    let (last, facts) = call(&mut readings, 5, page(&[], &["b/1"], None));
    assert_eq!(last, rules("b", None));
    let [Fact::Rules { rules, stamp, .. }] = &facts[..] else { panic!("{facts:?}") };
    assert_eq!(rules.iter().map(|rule| rule.id.as_str()).collect::<Vec<_>>(), ["a", "a/1", "b/1"]);
    assert_eq!((stamp.sent.secs(), stamp.answered.secs()), (1001, 1005));
}

#[test]
fn a_throttled_call_is_made_three_times_and_slows_the_limiter() {
    let (mut readings, throttled) = (walking(), || Err(ElbError::Throttled("throttled".into())));
    assert!(call(&mut readings, 1, throttled()).1.is_empty() && call(&mut readings, 2, throttled()).1.is_empty());
    assert!(matches!(call(&mut readings, 3, throttled()).1[..], [Fact::Unreadable { .. }]));
    assert_eq!(readings.rate(), 500.0);
}

#[test]
fn markers_that_go_round_in_a_circle_end_in_an_error() {
    let mut readings = walking();
    let facts =
        (1..2000).map(|second| call(&mut readings, second, page(&[], &[], Some("again"))).1).find(|it| !it.is_empty());
    assert!(matches!(facts.as_deref(), Some([Fact::Unreadable { .. }])));
}

#[test]
fn at_rest_the_engine_wakes_only_for_the_sweep() {
    let mut rig = Rig::new();
    rig.wait(700.0);
    let (until, mut timeouts) = (rig.now + Duration::from_secs(100), 0);
    while rig.now < until {
        rig.now = rig.engine.poll_timeout().unwrap();
        rig.tell(Input::Timeout);
        timeouts += 1;
    }
    // Two readings are swept every ten seconds, and each is then looked at.
    assert!((10..=65).contains(&timeouts), "{timeouts}");
}
