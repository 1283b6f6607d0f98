//! Argo Rollouts' Rollouts and Experiments.

use serde_json::Value;

use super::Document;
use super::document::{amount, items, labels, text};
use crate::evidence::{Amount, Kind, Labels, Name, Owner, Rollout, Strategy, Time};

pub(super) fn rollout(document: &Document<'_>) -> Owner {
    let Document { metadata: meta, spec, status } = document;
    let (canary, blue_green) = (&spec["strategy"]["canary"], &spec["strategy"]["blueGreen"]);
    let routing = &canary["trafficRouting"];
    let names = |values: &[&Value]| values.iter().filter_map(|value| text(value)).collect::<Vec<_>>();
    let main_services =
        names(&[&canary["stableService"], &blue_green["activeService"], &routing["alb"]["rootService"]]);
    let ping_pong = &canary["pingPong"];
    let side_services = names(&[
        &canary["canaryService"],
        &blue_green["previewService"],
        &ping_pong["pingService"],
        &ping_pong["pongService"],
    ]);

    let istio = &routing["istio"];
    let virtual_services = items(&istio["virtualServices"]).iter().chain([&istio["virtualService"]]);
    let gateway = &routing["plugins"]["argoproj-labs/gatewayAPI"];
    let written = [
        (Kind::Ingress, vec![&routing["alb"]["ingress"]]),
        (Kind::Ingress, items(&routing["alb"]["ingresses"]).iter().collect()),
        (Kind::VirtualService, virtual_services.clone().map(|it| &it["name"]).collect()),
        (Kind::DestinationRule, vec![&istio["destinationRule"]["name"]]),
        (
            Kind::HttpRoute,
            items(&gateway["httpRoutes"]).iter().map(|it| &it["name"]).chain([&gateway["httpRoute"]]).collect(),
        ),
        (
            Kind::GrpcRoute,
            items(&gateway["grpcRoutes"]).iter().map(|it| &it["name"]).chain([&gateway["grpcRoute"]]).collect(),
        ),
    ];
    let routes = written.iter().flat_map(|(kind, all)| names(all).into_iter().map(|name| (*kind, name))).collect();
    let istio_routes = virtual_services.flat_map(|it| items(&it["routes"])).filter_map(text);
    let header_routes = items(&routing["managedRoutes"]).iter().filter_map(|route| text(&route["name"]));
    let managed_rules: Vec<Name> = main_services.iter().cloned().chain(istio_routes).chain(header_routes).collect();
    let root = text(&routing["alb"]["rootService"]);
    let root_only = root.filter(|root| canary["stableService"] != root.as_str() && !side_services.contains(root));

    let template_labels = labels(&spec["template"]["metadata"]["labels"]);
    let ephemeral = |of_canary: &str, of_blue_green: &str| {
        labels(if canary.is_object() { &canary[of_canary]["labels"] } else { &blue_green[of_blue_green]["labels"] })
    };
    let (new, stable) = (ephemeral("canaryMetadata", "previewMetadata"), ephemeral("stableMetadata", "activeMetadata"));
    // The stable pods have the template's labels wherever their own metadata does not replace them.
    let stable: Labels = template_labels.iter().chain(stable.iter()).cloned().collect();

    let time = |value: &Value| value.as_str()?.parse::<jiff::Timestamp>().ok().map(Time::from);
    let rollout = Rollout {
        max_unavailable: canary.is_object().then(|| amount(&canary["maxUnavailable"]).unwrap_or(Amount::Percent(25))),
        blue_green: blue_green.is_object(),
        basic_canary: canary.is_object() && routing.is_null(),
        aborted: status["abort"] == true,
        stable_hash: text(&status["stableRS"]),
        wants_no_canary: wants_no_canary(items(&canary["steps"]), &status["currentStepIndex"]),
        main_services,
        side_services,
        canary_subset: text(&istio["destinationRule"]["canarySubsetName"]),
        managed_rules,
        root_only,
        stable_subset: text(&istio["destinationRule"]["stableSubsetName"]),
        routes,
        canary_labels: new.missing_from(&stable).cloned().collect(),
        dynamic_stable_scale: canary["dynamicStableScale"] == true,
        no_surge: routing.is_null() && amount(&canary["maxSurge"]).is_some_and(|surge| surge.rounded_up(1) == 0),
        restart_at: time(&spec["restartAt"]).filter(|at| time(&status["restartedAt"]) < Some(*at)),
    };
    let replicas = spec["replicas"].as_u64().and_then(|replicas| replicas.try_into().ok());
    Owner {
        workload: meta.workload(replicas.unwrap_or(1), 0),
        template_labels,
        strategy: Strategy::Rollout(Box::new(rollout)),
    }
}

/// The latest `setCanaryScale` decides, unless it defers to the weight. Past the last step the canary is whole.
fn wants_no_canary(steps: &[Value], index: &Value) -> bool {
    let Some(so_far) = index.as_u64().and_then(|index| steps.get(..=usize::try_from(index).ok()?)) else {
        return false;
    };
    let latest = |field: &str| so_far.iter().rev().map(|step| &step[field]).find(|value| !value.is_null());
    match latest("setCanaryScale").filter(|scale| scale["matchTrafficWeight"] != true) {
        Some(scale) if scale["replicas"].is_null() => scale["weight"] == 0,
        Some(scale) => scale["replicas"] == 0,
        None => latest("setWeight").is_none_or(|weight| *weight == 0),
    }
}

pub(super) fn experiment(document: &Document<'_>) -> Owner {
    // Each template has its own count, which is the ReplicaSet's. This one only says that pods are wanted.
    Owner {
        workload: document.metadata.workload(1, 0),
        template_labels: Labels::default(),
        strategy: Strategy::Experiment,
    }
}
