//! Deletions and template edits, which get a warning at most.

use super::*;

#[test]
fn teardown_takes_the_last_pods() {
    let beginnings: [fn(&mut Shop); 3] = [
        |shop| shop.edit_namespace("shop", |namespace| namespace.terminating = true),
        |shop| shop.edit_deployment("web", |owner| owner.workload.deleting = true),
        |shop| shop.remove(Kind::Deployment, "web"),
    ];
    for begin in beginnings {
        let mut shop = Shop::deployment();
        shop.aws_down = true;
        begin(&mut shop);
        shop.scale("v1", 0).is(Allow, Teardown);
        shop.delete(Kind::ReplicaSet, "v1").is(Allow, Teardown);
    }
}

#[test]
fn an_owner_that_seems_gone_is_confirmed_to_be() {
    let mut shop = Shop::deployment();
    shop.remove(Kind::Deployment, "web");
    assert!(shop.scale("v1", 0).confirmed(Kind::Deployment, "web"));
}

#[test]
fn deleting_part_of_a_routed_path_gets_a_warning() {
    for kind in [Kind::Service, Kind::Binding, Kind::Deployment] {
        Shop::deployment().delete(kind, "web").is(Warn, RoutedDelete);
    }
}

#[test]
fn deleting_an_idle_service_gets_none() {
    Shop::ping_pong(0, 100).delete(Kind::Service, "ping").is(Allow, NoTraffic);
}

#[test]
fn an_empty_replica_set_is_cleaned_up_without_a_question() {
    let mut shop = Shop::updating(0, Healthy);
    assert!(shop.delete(Kind::ReplicaSet, "v2").is(Allow, NoWorse).asked.is_empty());
}

#[test]
fn a_template_that_leaves_its_service_gets_a_warning_and_its_last_old_pods_stay() {
    let mut shop = Shop::deployment();
    let edit = |new| change(Kind::Deployment, "web", Write::Template { old: labels("app=web"), new: labels(new) });
    assert_eq!(shop.judge(edit("app=web,version=2")).verdict.action, Allow);
    shop.judge(edit("name=web")).is(Warn, LabelDrift).says("lack the label app=web");

    shop.edit_deployment("web", |owner| owner.template_labels = labels("name=web"));
    shop.add_revision(DEPLOYMENT, "v2", 3, &labels("name=web"));
    shop.scale("v1", 0).is(Refuse, LastPods).says("lack the label app=web").says("Fix the Service").says("undo");
}

#[test]
fn pods_may_go_with_their_service() {
    let endings: [fn(&mut Shop); 2] =
        [|shop| shop.remove(Kind::Service, "web"), |shop| shop.edit_service("web", |service| service.deleting = true)];
    for end in endings {
        let mut shop = Shop::deployment();
        end(&mut shop);
        assert_eq!(shop.scale("v1", 0).verdict.action, Allow);
        shop.read_all(Aspect::Health);
        assert_eq!(shop.scale("v1", 0).verdict.action, Allow, "its targets are still registered");
    }
}
