//! The chart's rules and `matchConditions` send the guard every write that its policy would not simply allow.
//!
//! The real API server evaluates them. Beside the chart's webhooks stands one that matches everything, and the guard's
//! own code says whether the review that this one got was worth sending.

mod recorder;
mod subjects;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fastrand::Rng;
use kube_belay::cluster::Parser;
use kube_belay::evidence::{Evidence, Kind as Judged, Time};
use kube_belay::policy::{Action, Change, KEDA, Policy, Reason, Step, Write};
use kube_belay::server::review::Review;
use testbed::guard::{NAMESPACE, webhooks};
use testbed::{Kind, Kube, Reply, StandIn, Testbed, Value, With, json, kind};

use self::recorder::Recorder;
use self::subjects::{Edit, Subject};
use super::release::{CHART, NAME};

/// For other writes, set `CONDITIONS_SEED`.
const SEED: u64 = 1;
/// How many objects of a subject are stored besides the plain one, each with a few edits made.
const VARIANTS: usize = 3;
const RANDOM_WRITES: usize = 300;

const USERS: [&str; 7] = [
    "alice",
    KEDA,
    "system:serviceaccount:argo-rollouts:argo-rollouts",
    "system:serviceaccount:kube-system:deployment-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:shop:namespace-controller",
];

#[tokio::test]
async fn every_write_that_the_policy_would_judge_is_sent() {
    let seed = std::env::var("CONDITIONS_SEED").map_or(SEED, |it| it.parse().expect("CONDITIONS_SEED is no number"));
    let mut dice = Rng::with_seed(seed);
    let idle = [StandIn::Kubelet, StandIn::Rules, StandIn::Targets, StandIn::Mesh];
    let bed = idle.into_iter().fold(Testbed::builder(), testbed::Builder::without).start().await;
    let subjects = subjects::all();
    let mut stored = Vec::new();
    for (n, subject) in subjects.iter().enumerate() {
        stored.push(store(&bed.kube, subject, n, &mut dice).await);
    }
    let recorder = Recorder::start(&bed.authority).await;
    install(&bed, &recorder).await;

    // One edit alone shows a gap best, since a second may get the write sent. So each is tried alone first.
    let mut writes = Vec::new();
    for (subject, names) in subjects.iter().zip(&stored) {
        let alone = subject.edits.iter().map(|edit| Verb::Update(vec![edit.clone()]));
        let scales = (0..5).map(Verb::Scale).filter(|_| is_scalable(subject.kind));
        let verbs = alone.chain(scales).chain([Verb::Create]).map(|verb| (USERS[0], verb));
        let deletes = USERS.map(|user| (user, Verb::Delete("Background")));
        writes.extend(verbs.chain(deletes).map(|(user, verb)| Attempt { subject, name: &names[0], user, verb }));
    }
    for _ in 0..RANDOM_WRITES {
        let n = dice.usize(..subjects.len());
        let (name, user) = (dice.choice(&stored[n]).unwrap(), dice.choice(USERS).unwrap());
        writes.push(Attempt { subject: &subjects[n], name, user, verb: Verb::random(&subjects[n], &mut dice) });
    }

    let (mut missed, mut seen, mut invalid) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new(), 0);
    for write in &writes {
        recorder.take();
        let reply = write.make(&bed.kube).await;
        if reply.code == 422 {
            invalid += 1;
            continue;
        }
        // This includes a condition that fails to evaluate, which under `failurePolicy: Ignore` skips the guard.
        assert!(reply.is_ok(), "seed {seed}: {write}: {}", reply.message());
        let reviews = recorder.take();
        for phase in ["mutate", "validate"] {
            let review = reviews.get(&format!("/{phase}-all")).unwrap_or_else(|| panic!("no review of {write}"));
            let (matters, sent) = (matters(review, phase), reviews.contains_key(&format!("/{phase}")));
            missed.extend((matters && !sent).then(|| format!("/{phase}: {write}")));
            let spared = !sent && matches!(write.verb, Verb::Update(_));
            let outcome = matters.then_some("matters").or(spared.then_some("is spared"));
            seen.entry((phase, write.subject.kind.group(), write.subject.kind.name)).or_default().extend(outcome);
        }
    }
    assert!(missed.is_empty(), "seed {seed}: {} reviews were not sent:\n{}", missed.len(), missed.join("\n"));

    assert!(invalid < writes.len() / 10, "{invalid} of {} writes were invalid", writes.len());
    for ((phase, group, name), outcomes) in seen {
        let kept = [kind::SERVICE, kind::VIRTUAL_SERVICE, kind::HTTP_ROUTE].iter().any(|kind| kind.name == name);
        let expected = 1 + usize::from(phase == "validate" || kept);
        assert_eq!(outcomes.len(), expected, "in {phase}, a write of a {name}.{group} only ever {outcomes:?}");
    }
}

/// Whether the guard could answer this review with anything but a plain allow, in some state of the cluster.
fn matters(review: &[u8], phase: &str) -> bool {
    let changes = Review::parse(review, &Parser::default()).expect("the API server sends sound reviews").changes;
    changes.iter().any(|change| !is_teardown(change) && (phase == "validate" || may_be_kept(change)))
}

/// The policy lets it pass as teardown before it has learnt or asked anything.
fn is_teardown(change: &Change) -> bool {
    let step = Policy::default().judge(change, &Evidence::default(), Time::default());
    matches!(step, Step::Done(verdict) if (verdict.action, verdict.reason) == (Action::Allow, Reason::Teardown))
}

/// Argo Rollouts and Flagger own selectors, and Flagger these two kinds of route.
fn may_be_kept(change: &Change) -> bool {
    match change.write {
        Write::Selector { .. } => true,
        Write::Route(_) => matches!(change.object.kind, Judged::VirtualService | Judged::HttpRoute),
        _ => false,
    }
}

/// Installs the chart's two configurations, each with a further webhook that matches every dry run.
async fn install(bed: &Testbed, recorder: &Recorder) {
    let values = format!("webhook.url={},webhook.failurePolicy=Fail,webhook.timeoutSeconds=30", recorder.url);
    let template = ["template", NAME, CHART, "--namespace", NAMESPACE, "--kube-version", "1.30.0", "--set", &values];
    let rendered = bed.helm(&template).await.assert_success().stdout;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let bundle = bed.authority.bundle();
    for (kind, phase) in [(kind::MUTATING_WEBHOOKS, "mutate"), (kind::VALIDATING_WEBHOOKS, "validate")] {
        let mut configuration = objects.iter().find(|it| it["kind"] == kind.name).expect("the chart has it").clone();
        let all = configuration["webhooks"].as_array_mut().unwrap();
        all.iter_mut().for_each(|webhook| webhook["clientConfig"]["caBundle"] = bundle.as_str().into());
        let (url, rules) = (format!("{}/{phase}-all", recorder.url), [webhooks::rule(&["*"], &["*"], &["*/*"])]);
        let dry_runs = json!({"matchConditions": [{"name": "dry-run", "expression": "request.dryRun"}]});
        all.push(webhooks::webhook("all.testbed.invalid", &url, &bundle, &rules).with(dry_runs));
        webhooks::install(&bed.kube, configuration).await;
    }
}

/// Stores the plain object and its variants, and returns their names.
async fn store(kube: &Kube, subject: &Subject, number: usize, dice: &mut Rng) -> Vec<String> {
    let mut names = Vec::new();
    while names.len() <= VARIANTS {
        let name = format!("web-{number}-{}", names.len());
        let mut object = subject.object.clone().with(json!({"metadata": {"name": name}}));
        let edits = if names.is_empty() { Vec::new() } else { some_edits(subject, 5, dice) };
        // The garbage collector would take an object whose owner does not exist.
        edits.iter().filter(|it| it.pointer != "/metadata/ownerReferences").for_each(|it| it.apply(&mut object));
        let reply = kube.try_create(object).await;
        if names.is_empty() || reply.code != 422 {
            reply.assert_ok();
            names.push(name);
        }
    }
    names
}

fn some_edits(subject: &Subject, most: usize, dice: &mut Rng) -> Vec<Edit> {
    (0..dice.usize(1..=most)).map(|_| dice.choice(&subject.edits).unwrap().clone()).collect()
}

fn is_scalable(kind: Kind) -> bool {
    [kind::REPLICA_SET, kind::DEPLOYMENT, kind::ROLLOUT].contains(&kind)
}

enum Verb {
    Create,
    Update(Vec<Edit>),
    Scale(u32),
    /// With this propagation policy.
    Delete(&'static str),
}

impl Verb {
    fn random(subject: &Subject, dice: &mut Rng) -> Self {
        match dice.u8(..10) {
            0..2 => Self::Delete(dice.choice(["Background", "Foreground", "Orphan"]).unwrap()),
            2..5 if is_scalable(subject.kind) => Self::Scale(dice.u32(..5)),
            _ => Self::Update(some_edits(subject, 3, dice)),
        }
    }
}

struct Attempt<'a> {
    subject: &'a Subject,
    name: &'a str,
    user: &'a str,
    verb: Verb,
}

impl Attempt<'_> {
    async fn make(&self, kube: &Kube) -> Reply {
        let (kube, kind, name) = (kube.dry_run().as_user(self.user), self.subject.kind, self.name);
        match &self.verb {
            Verb::Create => kube.try_create(self.subject.object.clone()).await,
            Verb::Update(edits) => kube.update(kind, name, |it| edits.iter().for_each(|edit| edit.apply(it))).await,
            Verb::Scale(to) => kube.patch(kind, &format!("{name}/scale"), json!({"spec": {"replicas": to}})).await,
            Verb::Delete(policy) => kube.delete_with(kind, name, json!({"propagationPolicy": policy})).await,
        }
    }
}

impl fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, by {}:", self.subject.kind.name, self.name, self.user)?;
        match &self.verb {
            Verb::Create => write!(f, " create another"),
            Verb::Update(edits) => edits.iter().try_for_each(|edit| write!(f, " {}={}", edit.pointer, edit.value)),
            Verb::Scale(to) => write!(f, " scale to {to}"),
            Verb::Delete(policy) => write!(f, " delete ({policy})"),
        }
    }
}
