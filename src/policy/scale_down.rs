//! Scale-downs: of ReplicaSets, and of owners that go to zero. Evictions and releases count their pods and ask for
//! their readings here too, and have only their rows elsewhere.

use super::case::{Case, unavailable};
use super::pods::{Proven, backends_near, count, is_too_new, proven, split};
use super::selector::is_declared;
use super::subject::{Subject, Table};
use super::{
    Action, Count, Detail, Grounds, Intent, Missing, Need, Reason, Verdict, Waiver, catch, caught_pod, entrance,
    eviction, unseen, when_empty,
};
use crate::evidence::{Amount, BackendRef, Endpoints, Lag, Member, Mode, Share, Shares};

/// The table. `share` is the possible share, or for a partial scale-down the most that there is a sign of.
fn row(terms: &Terms, pods: &Count, shares: &Shares, share: Share) -> (Action, Reason, u32) {
    match terms.table {
        Table::Eviction => return eviction::row(terms, pods, shares, share),
        Table::Release(caught) => return caught_pod::row(caught, terms, pods, shares, share),
        Table::ScaleDown => {}
    }
    let need = share.need(terms.replicas);
    let floor = terms.floor(need);
    let during_update = terms.during_update(need);

    if terms.strict && pods.taken > 0 && !shares.possible.is_none() {
        (Action::Refuse, Reason::Strict, need)
    } else if shares.possible.is_none() {
        (Action::Allow, Reason::NoTraffic, 0)
    } else if pods.linger.is_some() && terms.to < terms.replicas {
        (Action::Hold, Reason::StillRegistered, need)
    } else if pods.taken == 0 {
        (Action::Allow, Reason::NoWorse, 0)
    } else if share > shares.declared && pods.remaining < need {
        (Action::Hold, Reason::TrafficLeaving, need)
    } else if pods.registering > 0 && pods.remaining < during_update {
        (Action::Hold, Reason::ReplacementsRegistering, during_update)
    } else if pods.remaining < floor {
        (Action::Refuse, Reason::BelowFloor, floor)
    } else if pods.remaining > 0 {
        (Action::Allow, Reason::CapacityRemains, 1)
    } else if terms.intent.is_some() {
        (Action::Warn, Reason::Intended, 1)
    } else {
        (Action::Refuse, Reason::LastPods, 1)
    }
}

/// What holds for the write whichever backend is looked at.
pub(super) struct Terms {
    table: Table,
    to: u32,
    /// The owner's stored replicas.
    pub replicas: u32,
    pub max_unavailable: u32,
    min_healthy: Option<Amount>,
    strict: bool,
    pub intent: Option<Intent>,
}

impl Terms {
    pub(super) fn floor(&self, need: u32) -> u32 {
        self.min_healthy.map_or(0, |floor| floor.rounded_up(need))
    }

    /// The fewest proven pods that a rolling update may leave.
    pub(super) fn during_update(&self, need: u32) -> u32 {
        need.saturating_sub(self.max_unavailable).max(self.floor(need)).max(1)
    }
}

/// What the write does to one backend.
struct Tally {
    pods: Count,
    /// The part of `pods.remaining` that other workloads provide.
    others: Proven,
    /// Whether target health could change the count, and whether it is likely to.
    health_matters: bool,
    new_pods: bool,
}

pub(super) fn judge<'a>(case: &mut Case<'a>, subject: &Subject<'a>, to: u32) {
    if subject.table == Table::ScaleDown {
        catch::prepare(case, subject, to);
    }
    if subject.table == Table::ScaleDown && subject.may_have_unseen_pods(case, to) {
        case.must_confirm = true;
        case.rest_on(subject.all_pods(case));
    }
    if subject.pod.is_none() {
        case.leniency = subject.leniency(case).filter(|_| to > 0);
    }
    if subject.pods.len() <= to as usize {
        return case.allow(Reason::NoWorse);
    }
    let ready = subject.pods.iter().filter(|member| member.pod.ready).count();
    let emptied = subject.table != Table::Eviction && ready.min(to as usize) == 0;
    let touched = if subject.pod.is_some() { subject.pod.as_slice() } else { &subject.pods };
    let related = if emptied { subject.related_services() } else { Vec::new() };
    let backends = backends_near(case.evidence, &case.change.object.namespace, touched, related);
    case.must_confirm |= emptied && !backends.is_empty();
    if subject.pod.is_none() {
        case.leniency = subject.leniency(case).filter(|_| !emptied);
    }

    if emptied {
        unseen::judge(case, subject);
    }

    let (min_healthy, strict) = (case.setting(|keys| keys.min_healthy), case.is_set(|keys| keys.strict));
    let mut terms = Terms {
        table: subject.table,
        to,
        replicas: subject.replicas(),
        max_unavailable: subject.max_unavailable(),
        min_healthy,
        strict,
        intent: None,
    };
    backends.iter().for_each(|backend| case.rest_on_backend(backend));
    for endpoints in backends.into_iter().flat_map(|backend| case.endpoints(backend).by_port()).collect::<Vec<_>>() {
        let involved = touched.iter().any(|member| endpoints.includes(*member) || serves(&endpoints, *member));
        if involved && !endpoints.has_service() {
            case.must_confirm = true;
            case.allow(Reason::Teardown);
        } else if involved {
            let tally = tally(case, subject, &endpoints, to);
            let empties = tally.pods.remaining == 0 || !tally.pods.partial;
            for (backend_ref, shares) in endpoints.shares() {
                terms.intent = empties
                    .then(|| subject.intent(case).or_else(|| subject.intent_in(case, &endpoints, backend_ref)))
                    .flatten();
                let has_traffic = !when_empty::needs_only_a_pod(backend_ref, &shares);
                (terms.min_healthy, terms.strict) = (min_healthy.filter(|_| has_traffic), strict && has_traffic);
                judge_rule(case, subject, &terms, (&endpoints, &tally), (backend_ref, shares));
            }
        } else if emptied && endpoints.has_ip_targets() && endpoints.reads_health() && endpoints.fresh().is_none() {
            rule_out_registration(case, subject, &endpoints);
        }
    }
}

/// Nothing says that these last pods are registered in the group, but only a fresh reading can rule it out.
fn rule_out_registration<'a>(case: &mut Case<'a>, subject: &Subject<'a>, endpoints: &Endpoints<'a>) {
    let backend = endpoints.backend;
    let unread = backend.group.as_ref().is_some_and(|group| !group.read_since_edit());
    let mode = case.mode_for(backend, None);
    if mode == Mode::Off || (!unread && backend.most(endpoints.settle, case.now).indicated.is_none()) {
        return;
    }
    let in_doubt =
        |member: &Member<'_>| member.pod.ready && (endpoints.latest().is_none() || endpoints.left(*member).is_some());
    if subject.pods.iter().any(in_doubt) && subject.intent(case).is_none() {
        case.ask_health(endpoints);
        find(case, subject, unavailable(backend, mode), None);
    } else {
        case.ask_health_before_allowing(endpoints);
    }
}

pub(super) fn serves(endpoints: &Endpoints<'_>, member: Member<'_>) -> bool {
    endpoints.may_serve(member) || endpoints.lingering(member).is_some()
}

fn tally<'a>(case: &Case<'a>, subject: &Subject<'a>, endpoints: &Endpoints<'a>, to: u32) -> Tally {
    let reading = endpoints.fresh();
    let sound = |member: Member<'a>| endpoints.includes(member) && endpoints.is_sound(member.pod, reading);
    let mut own = subject.pods.clone();
    own.retain(|member| subject.pod.is_none_or(|named| named.pod.uid != member.pod.uid));
    let matters = |it| (sound(it), !endpoints.is_about_to_drop(it), endpoints.lingering(it), serves(endpoints, it));
    let (surplus, staying) = split(own, to, matters);
    let going = subject.pod.map_or(surplus, |named| vec![named]);

    let mut others = endpoints.members();
    others.retain(|member| !member.pod.terminating && member.pod.caught.is_none() && !subject.owns(*member));
    // A pod that came too late for the bridge leaves with the flip, so it is no stand-in for a bridged one.
    let thins_bridge = going.iter().any(|member| endpoints.bridges(*member));
    let too_new =
        |it| matches!(subject.table, Table::Release(_)) && is_too_new(case.evidence, it, case.policy.catch, case.now);
    // These serve, but only a few more seconds will show that they stay. Until then they count as registering.
    let in_doubt = |it: Member<'a>| ((thins_bridge && endpoints.is_about_to_drop(it)) || too_new(it)) && sound(it);
    // A bridge goes as soon as a selected pod can serve, so it is no stand-in for that very pod.
    let ends_bridge = going.iter().any(|member| endpoints.selects(*member) && sound(*member));
    let lasting = |it: Member<'a>| sound(it) && !in_doubt(it) && (!ends_bridge || endpoints.selects(it));
    let proven_others = proven(case.evidence, &others, lasting, case.now);
    let own = if subject.replicas() == 0 {
        0
    } else {
        count(&staying, |it| sound(it) && !in_doubt(it) && !case.evidence.is_evicted(it.pod, case.now))
    };
    let registering = |members| count(members, |it| endpoints.is_registering(it, reading) || in_doubt(it));
    let (registering, evicts) = (registering(&others) + registering(&staying), subject.table == Table::Eviction);
    let pods = Count {
        taken: count(&going, |member| endpoints.may_serve(member)),
        partial: if evicts { &others } else { &staying }.iter().any(|member| serves(endpoints, *member)),
        remaining: own + proven_others.count,
        registering,
        linger: going.iter().filter_map(|member| endpoints.lingering(*member)).max(),
        awaits_replacement: evicts
            && (registering > 0 || eviction::awaits_replacement(case, subject, &others, endpoints.settle)),
        ..Count::default()
    };

    let unsure = going.iter().any(|member| !member.pod.ready || !endpoints.selects(*member));
    let mut candidates = others.iter().filter(|member| member.pod.containers_ready);
    Tally {
        others: proven_others,
        health_matters: endpoints.reads_health() && (pods.partial || unsure || candidates.clone().next().is_some()),
        // A StatefulSet's new pod may have the address of the old, so an old reading says nothing of it.
        new_pods: evicts || candidates.any(|member| endpoints.awaits_checks(member.pod)),
        pods,
    }
}

/// The row that fits one rule on the evidence as it stands.
#[derive(Clone, Copy)]
struct Fit {
    action: Action,
    reason: Reason,
    needed: u32,
    /// The share that the row was chosen by.
    share: Share,
    /// No reading can cut short a settle time that is already running.
    settling: bool,
    /// It would pass whatever share the rule had.
    passes_at_worst: bool,
}

fn fit(terms: &Terms, pods: &Count, shares: &Shares) -> Fit {
    let at_worst = row(terms, pods, shares, shares.possible);
    let indicated = row(terms, pods, shares, shares.indicated);
    let settling = indicated.1 == Reason::TrafficLeaving && matches!(shares.lag, Some(Lag::Settling(_)));
    let share = if pods.partial || settling { shares.indicated } else { shares.possible };
    let (action, reason, needed) = if share == shares.possible { at_worst } else { indicated };
    Fit { action, reason, needed, share, settling, passes_at_worst: at_worst.0 == Action::Allow }
}

/// The readings that could change a row, and that are not fresh.
struct Unread {
    rules: bool,
    health: bool,
}

fn ask_for_readings(
    case: &mut Case<'_>,
    fit: &Fit,
    (endpoints, tally): (&Endpoints<'_>, &Tally),
    (backend_ref, shares): (&BackendRef, &Shares),
) -> Unread {
    let backend = endpoints.backend;
    let nothing_leaves = shares.indicated <= shares.declared;
    let steady = nothing_leaves && backend.group.as_ref().is_none_or(|group| group.read_since_edit());
    let routine = tally.pods.partial && fit.action == Action::Allow && !case.is_exacting();
    let gets_everything = backend_ref.route.is_some() && backend_ref.named && shares.declared == Share::ALL;
    let rules_are_moot = fit.passes_at_worst || gets_everything || fit.settling || (routine && steady);
    let health_is_moot = fit.reason == Reason::NoTraffic || (routine && !tally.new_pods && nothing_leaves);
    let unread = Unread {
        rules: !rules_are_moot && !backend.rules_are_fresh(case.now),
        health: !health_is_moot && tally.health_matters && endpoints.fresh().is_none(),
    };
    if unread.rules {
        case.ask_rules(backend);
    }
    // While the rules are unread, a backend that is declared idle will most likely turn out to be.
    if unread.health && !(unread.rules && shares.indicated.is_none() && case.will_read(backend)) {
        case.ask_health(endpoints);
    } else if tally.health_matters && fit.action.denies() && fit.reason != Reason::Strict {
        case.ask_health_again(endpoints);
    }
    unread
}

/// Finds the row that fits one rule, asks for what is missing to be sure of it, and records the verdict.
fn judge_rule<'a>(
    case: &mut Case<'a>,
    subject: &Subject<'a>,
    terms: &Terms,
    (endpoints, tally): (&Endpoints<'a>, &Tally),
    (backend_ref, shares): (&BackendRef, Shares),
) {
    let (backend, pods) = (endpoints.backend, &tally.pods);
    let mode = case.mode_for(backend, backend_ref.route.as_ref());
    if mode == Mode::Off {
        return case.find(Verdict::new(Action::Allow, Reason::ModeOff, mode));
    }
    let fit = fit(terms, pods, &shares);
    let unread = ask_for_readings(case, &fit, (endpoints, tally), (backend_ref, &shares));
    let (Fit { action, reason, needed, share, .. }, exacting) = (fit, case.is_exacting());

    // Without its readings, a partial scale-down is judged on readiness. Last pods are not.
    let unproven = !pods.partial && (unread.rules || unread.health) && reason != Reason::NoWorse && !fit.settling;
    let mut verdict = match terms.intent {
        Some(_) if unproven && !unread.rules && share <= shares.declared && !exacting => {
            Verdict::new(Action::Warn, Reason::Intended, mode)
        }
        _ if unproven => unavailable(backend, mode),
        _ => Verdict::new(action, reason, mode),
    };
    match verdict.reason {
        Reason::Intended => verdict.detail = terms.intent.map_or(Detail::None, Detail::Intent),
        Reason::LastPods => {
            let port = subject.dropped_port(case, endpoints).map(|name| Detail::Missing(Missing::PodPort(name)));
            verdict.detail = port.unwrap_or_else(|| subject.drift(backend));
        }
        _ => {}
    }
    if pods.taken > 0 && !pods.partial && pods.remaining == 0 && !matches!(subject.table, Table::Release(_)) {
        when_empty::warn_if_listed(&mut verdict, backend_ref);
    }
    if verdict.action > Action::Warn
        && !exacting
        && entrance::is_for_tests(case.evidence, backend, backend_ref, subject.rollout())
    {
        verdict.waive(Waiver::TestEntrance);
    }

    let alone = Count { remaining: pods.remaining - tally.others.count, ..*pods };
    let relies_on_others = action == Action::Allow && row(terms, &alone, &shares, share).0 != Action::Allow;
    if relies_on_others || action.denies() {
        tally.others.rests_on.iter().for_each(|id| case.rest_on(id.clone()));
    }
    // A surplus pod is reserved by its ReplicaSet's size, and nothing relies on a caught one.
    if relies_on_others && mode == Mode::Enforce && (subject.pod.is_none() || subject.table == Table::Eviction) {
        case.duty = Some(Need::Reserve { replicas: terms.to });
    }
    // A cache that is behind a flip to the next version does not show that version's pods as registering.
    let is_short = reason == Reason::CapacityRemains
        && pods.remaining < share.need(terms.replicas).saturating_sub(terms.max_unavailable);
    case.must_confirm |= relies_on_others || !pods.partial || (is_short && case.is_catching());
    let is_known = !unread.rules || is_declared(backend, backend_ref);
    let lapses = pods.partial && !matches!(reason, Reason::Strict | Reason::BelowFloor);
    let verdict = verdict.on(Grounds::new(endpoints, backend_ref, shares, Count { needed, ..*pods }));
    find(case, subject, verdict, Some(Rule { idle: is_known && shares.declared.is_none(), lapses }));
}

/// What else is known where a verdict is about one rule.
#[derive(Clone, Copy, Default)]
pub(super) struct Rule {
    /// Its declared share is known to be 0.
    idle: bool,
    /// A denial would not outlast an abort or `--max-hold`.
    lapses: bool,
}

/// Records a verdict, or the catch or warning that takes its place.
pub(super) fn find<'a>(case: &mut Case<'a>, subject: &Subject<'a>, mut verdict: Verdict, rule: Option<Rule>) {
    let Rule { idle, lapses } = rule.unwrap_or_default();
    match subject.table {
        Table::ScaleDown => {
            catch::replace(case, &mut verdict, idle);
            if subject.pod.is_some() && !verdict.is_a_catch() {
                // The scale-down has had its verdict, so a surplus pod is caught or passes.
                (verdict.action, verdict.waiver) = (Action::Allow, None);
            } else if subject.pod.is_some() && case.change.preview {
                verdict.waive(Waiver::DryRun);
            } else if lapses && verdict.action != Action::Catch {
                subject.leniency(case).into_iter().for_each(|waiver| verdict.waive(waiver));
            }
        }
        Table::Eviction => eviction::resolve(case, subject, &mut verdict),
        Table::Release(_) => {}
    }
    case.find(verdict);
}
