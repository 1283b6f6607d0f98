//! Selector flips: updates to which pods a Service picks.

use super::case::{Case, unavailable};
use super::pods::{count, label_sets, proven};
use super::{Action, Count, Detail, Grounds, Need, Reason, Verdict, Waiver, overwrite};
use crate::evidence::{Backend, Kind, Labels, Member, Mode, ROLLOUT_HASH, Rollout, Share, Shares};

/// What a flip does to one backend.
struct Flip {
    strict: bool,
    /// `taken` are the serving pods that it deselects, and `remaining` the proven ones that it picks.
    pods: Count,
    picks_ready: bool,
    changes_hash: bool,
}

/// The table, after `overwrite`. `idle` is whether the declared share is known to be zero.
fn row(flip: &Flip, shares: &Shares, idle: bool) -> (Action, Reason) {
    if flip.strict && flip.pods.taken > 0 && !shares.possible.is_none() {
        (Action::Refuse, Reason::Strict)
    } else if shares.possible.is_none() {
        (Action::Allow, Reason::NoTraffic)
    } else if flip.pods.taken == 0 {
        (Action::Allow, Reason::NoWorse)
    } else if flip.pods.remaining > 0 {
        (Action::Allow, Reason::CapacityRemains)
    } else if idle {
        (Action::Hold, Reason::TrafficLeaving)
    } else if flip.picks_ready || flip.changes_hash {
        (Action::Bridge, Reason::ColdFlip)
    } else {
        (Action::Refuse, Reason::EmptySelector)
    }
}

pub(super) fn judge<'a>(case: &mut Case<'a>, old: &'a Labels, new: &'a Labels) {
    let id = &case.change.object;
    if !case.is_stored() {
        return;
    }
    let Some((namespace, service)) = case.namespace().zip(case.evidence.service(id)) else { return };
    case.heed_object(&service.settings);
    let rollout = namespace.rollout_naming(&id.name);
    if let Some((name, owner, _)) = rollout {
        case.heed(&id.beside(Kind::Rollout, name), &owner.workload.settings);
    } else {
        // Lasting settings are on the workload whose pods the Service has now.
        let replica_set = namespace.pods_selected_by(old).filter_map(|pod| pod.replica_set.as_ref()).min();
        let replica_set = replica_set.and_then(|name| namespace.replica_set(name));
        if let Some((reference, owner)) = replica_set.and_then(|it| it.owner.as_ref().zip(namespace.owner_of(it))) {
            case.heed(&id.beside(reference.kind, &reference.name), &owner.workload.settings);
        }
    }
    if service.deleting {
        return case.allow(Reason::Teardown);
    }
    if overwrite::of_selector(case, namespace, old, new) || case.change.mutating {
        return;
    }

    let hash = new.get(ROLLOUT_HASH);
    let changes_hash = rollout.is_some() && hash.is_some() && hash != old.get(ROLLOUT_HASH);
    let by_controller = changes_hash || namespace.canaries().any(|(_, canary)| canary.apex == id.name);
    let mut backends: Vec<_> = case.evidence.backends_of(id).collect();
    backends.sort_by_key(|backend| &backend.id);
    for backend in backends {
        judge_backend(case, backend, (old, new), rollout.map(|it| it.2), (changes_hash, by_controller));
    }
}

fn judge_backend<'a>(
    case: &mut Case<'a>,
    backend: &'a Backend,
    (old, new): (&'a Labels, &'a Labels),
    rollout: Option<&Rollout>,
    (changes_hash, by_controller): (bool, bool),
) {
    let id = &case.change.object;
    let roster = case.roster(backend);
    let (before, after) = (roster.with_selector(id, old), roster.with_selector(id, new));
    let mut serving = before.members();
    serving.retain(|member| !member.pod.terminating && before.may_serve(*member));
    let mut picked = after.members();
    picked.retain(|member| member.pod.is_ready() && after.selects(*member));

    // In an IP group a pod serves only if it is registered already, and only a reading can show that.
    let (ip_targets, reading) = (roster.has_ip_targets(), roster.fresh());
    let carried_over = |member: Member<'a>| !ip_targets || before.includes(member);
    let health_matters = ip_targets && picked.iter().any(|member| carried_over(*member));
    let lacks_health = health_matters && reading.is_none();
    let sound = |it: Member<'a>| after.selects(it) && carried_over(it) && roster.is_sound(it.pod, reading);
    let remaining = proven(case.evidence, if lacks_health { &[] } else { &picked }, sound, case.now);
    let flip = Flip {
        strict: case.setting(|keys| keys.strict) == Some(true),
        pods: Count {
            taken: count(&serving, |member| before.selects(member) && !after.selects(member)),
            remaining: remaining.count,
            ..Count::default()
        },
        picks_ready: !picked.is_empty(),
        changes_hash,
    };
    // Those pods are registered only while the bridge stands, so it must not be taken down just now.
    let leans_on_bridge = ip_targets && !picked.iter().any(|member| sound(*member) && before.selects(*member));

    case.rest_on_backend(backend);
    remaining.rests_on.into_iter().for_each(|id| case.rest_on(id));
    case.must_confirm |= flip.pods.taken > 0;
    for (lane, shares) in backend.shares(roster.settle, case.now) {
        let mode = case.mode_for(backend, lane.route.as_ref());
        let fresh = backend.rules_are_fresh(case.now);
        let declared = fresh || backend.group.as_ref().is_none_or(|group| group.routed);
        let (action, reason) = row(&flip, &shares, declared && shares.declared.is_none());
        let objects = action != Action::Allow && mode != Mode::Off;
        let lacks_rules = objects && !fresh && (!declared || shares.declared < Share::ALL);
        if lacks_rules {
            case.ask_rules(backend);
        }
        if objects && lacks_health {
            case.ask_health(&roster);
        } else if objects && health_matters {
            case.ask_health_again(&roster);
        }

        let mut verdict = match reason {
            Reason::TrafficLeaving | Reason::Strict if lacks_rules => unavailable(backend, mode),
            Reason::ColdFlip if !case.policy.bridges && !by_controller && (lacks_health || lacks_rules) => {
                unavailable(backend, mode)
            }
            Reason::ColdFlip if !case.policy.bridges => Verdict::new(Action::Refuse, reason, mode),
            Reason::EmptySelector => {
                let pods = label_sets(serving.iter().map(|member| member.pod)).into_iter().take(3).cloned().collect();
                Verdict::new(action, reason, mode).with(Detail::Mismatch { selector: new.clone(), pods })
            }
            _ => Verdict::new(action, reason, mode),
        };
        if objects && case.is_test_entrance(backend, lane, rollout) {
            verdict.waive(Waiver::TestEntrance);
        } else if reason == Reason::ColdFlip && !case.policy.bridges && by_controller {
            verdict.waive(Waiver::BridgesOff);
        }
        let bridges = verdict.action == Action::Bridge || (reason == Reason::CapacityRemains && leans_on_bridge);
        if bridges && case.policy.bridges && mode == Mode::Enforce {
            let mut pods = match case.duty.take() {
                Some(Need::Bridge { pods }) => pods,
                _ => Vec::new(),
            };
            let own = |it: &&Member<'_>| {
                *it.namespace == id.namespace && (old.selects(&it.pod.labels) || before.bridges(**it))
            };
            pods.extend(serving.iter().filter(own).map(|member| member.pod.name.to_name()));
            pods.sort();
            pods.dedup();
            case.duty = Some(Need::Bridge { pods });
        }
        case.find(verdict.on(Grounds::new(&roster, lane, shares, flip.pods)));
    }
}
