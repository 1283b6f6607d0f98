//! One scenario's world.

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::sync::Arc;

use serde_json::json;
use tokio::task::JoinSet;

use crate::cluster::pool::Loan;
use crate::cluster::{ControlPlane, Mirror};
use crate::elb::Elb;
use crate::host::{Authority, Output, Scratch, run, tool};
use crate::meter::DataPlane;
use crate::standin::kubelet::Kubelet;
use crate::standin::mesh::Mesh;
use crate::standin::{rules, targets};
use crate::{Entrance, Kube, Meter, Timeline, guard, manifest};

/// The namespace that scenarios work in. Others may be created, but `default` is not wiped between scenarios.
pub const NAMESPACE: &str = "shop";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    Kubelet,
    /// The load balancer controller's Ingress and Service reconcilers.
    Rules,
    /// Its TargetGroupBinding reconciler.
    Targets,
    Mesh,
}

#[derive(Default)]
pub struct Builder {
    exclusive: bool,
    no_crds: bool,
    off: Vec<StandIn>,
}

impl Builder {
    /// A new control plane that no later scenario gets. It is slower, and needed to restart the API server or to
    /// change anything that a new control plane has, such as CRDs.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// An exclusive control plane with no CRDs. [`crate::cluster::crds::install`] adds ours later.
    pub fn without_crds(self) -> Self {
        Self { no_crds: true, ..self.exclusive() }
    }

    pub fn without(mut self, stand_in: StandIn) -> Self {
        self.off.push(stand_in);
        self
    }

    pub async fn start(self) -> Testbed {
        let loan = if self.exclusive { Loan::exclusive(!self.no_crds).await } else { Loan::pooled().await };
        let kube = loan.plane().kube(NAMESPACE);
        kube.create_namespace(NAMESPACE).await;
        kube.create_namespace(guard::NAMESPACE).await;

        let (timeline, mirror, kubelet, mesh) =
            (Timeline::default(), Mirror::default(), Kubelet::default(), Mesh::default());
        let (elb, api) = Elb::new(timeline.clone()).await;
        let mut tasks = JoinSet::new();
        tasks.spawn(api);
        tasks.spawn(check_health(DataPlane {
            elb: elb.clone(),
            mesh: mesh.clone(),
            kubelet: kubelet.clone(),
            mirror: mirror.clone(),
        }));
        for kind in Mirror::KINDS {
            tasks.spawn(mirror.clone().follow(kube.clone(), kind));
        }
        let controller = kube.as_manager("load-balancer-controller");
        for stand_in in [StandIn::Kubelet, StandIn::Rules, StandIn::Targets, StandIn::Mesh] {
            match stand_in {
                _ if self.off.contains(&stand_in) => continue,
                StandIn::Kubelet => tasks.spawn(kubelet.clone().run(kube.as_manager("kubelet"), mirror.clone())),
                StandIn::Rules => tasks.spawn(rules::run(controller.clone(), mirror.clone(), elb.clone())),
                StandIn::Targets => tasks.spawn(targets::run(controller.clone(), mirror.clone(), elb.clone())),
                StandIn::Mesh => tasks.spawn(mesh.clone().run(mirror.clone())),
            };
        }
        let (authority, files) = Default::default();
        Testbed { kube, elb, kubelet, mesh, mirror, timeline, authority, files, _tasks: tasks, loan: Arc::new(loan) }
    }
}

async fn check_health(plane: DataPlane) {
    loop {
        plane.elb.check_targets(|target| plane.passes_check(target));
        tokio::time::sleep(crate::wait::TICK).await;
    }
}

/// A control plane, an AWS account and the stand-ins, all to one scenario. The stand-ins run on the scenario's own
/// runtime, so it must not block.
pub struct Testbed {
    /// An administrator, in [`NAMESPACE`] or that of [`Testbed::beside`].
    pub kube: Kube,
    pub elb: Elb,
    pub kubelet: Kubelet,
    pub mesh: Mesh,
    pub mirror: Mirror,
    pub timeline: Timeline,
    /// Signs the guards' certificates.
    pub authority: Authority,
    /// A folder for the scenario's own files.
    pub files: Scratch,
    _tasks: JoinSet<()>,
    loan: Arc<Loan>,
}

impl Testbed {
    /// A clean control plane from the pool, with our CRDs and every stand-in.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The same cluster, account and stand-ins, seen from a new namespace. It works for as long as this testbed lives.
    pub async fn beside(&self, namespace: &str) -> Self {
        let DataPlane { elb, mesh, kubelet, mirror } = self.data_plane();
        let (kube, timeline) = (self.kube.create_namespace(namespace).await, self.timeline.clone());
        let (authority, files, _tasks) = Default::default();
        Self { kube, elb, kubelet, mesh, mirror, timeline, authority, files, _tasks, loan: self.loan.clone() }
    }

    pub fn plane(&self) -> &ControlPlane {
        self.loan.plane()
    }

    pub fn data_plane(&self) -> DataPlane {
        DataPlane {
            elb: self.elb.clone(),
            mesh: self.mesh.clone(),
            kubelet: self.kubelet.clone(),
            mirror: self.mirror.clone(),
        }
    }

    /// Waits until the entrance serves every request, and counts from then on.
    pub async fn meter(&self, entrance: Entrance) -> Meter {
        Meter::start(self.data_plane(), entrance, self.timeline.clone()).await
    }

    /// Creates a Deployment at `v1`, a Service and an Ingress, all called `name`, and waits until every pod is a
    /// healthy target. Returns the target group's ARN.
    pub async fn web_app(&self, name: &str, replicas: u32) -> String {
        self.kube.create(manifest::deployment(name, "v1", replicas)).await;
        let group = self.expose(name).await;
        self.elb.wait_for_healthy(&group, replicas as usize).await;
        group
    }

    /// Creates a Service and an Ingress called `name`, for the pods with `app: name`. Returns the target group's ARN.
    pub async fn expose(&self, name: &str) -> String {
        self.kube.create(manifest::service(name, json!({"app": name}))).await;
        self.kube.create(manifest::ingress(name, name)).await;
        rules::group(self.kube.namespace(), name, name, "80").arn()
    }

    /// Creates a Deployment at `v1` and a Service, both called `name`, with no route.
    pub async fn unrouted_app(&self, name: &str, replicas: u32) {
        self.kube.create(manifest::deployment(name, "v1", replicas)).await;
        self.kube.create(manifest::service(name, json!({"app": name}))).await;
        self.kube.rolled_out(name).await;
    }

    /// A command that sees this cluster as an administrator, this AWS account, and none of the user's own settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env());
        command
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.run(tool("kubectl"), args, "").await
    }

    pub async fn helm(&self, args: &[&str]) -> Output {
        self.run(tool("helm"), args, "").await
    }

    /// Runs a [`Testbed::command`] to its end, with `input` on its standard input.
    pub async fn run(&self, program: impl AsRef<OsStr>, args: &[&str], input: &str) -> Output {
        let mut command = self.command(program);
        command.args(args);
        run(command, input).await
    }

    pub(crate) fn env(&self) -> Vec<(OsString, OsString)> {
        let mut env =
            vec![("KUBECONFIG".into(), self.plane().kubeconfig().into()), ("HOME".into(), self.files.path("").into())];
        env.extend(
            ["PATH", "KUBE_BELAY_LOG_LEVEL", "RUST_BACKTRACE"]
                .iter()
                .filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
        );
        env.extend(self.elb.env().into_iter().map(|(name, value)| (name.into(), value.into())));
        env
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- timeline ---\n{}", self.timeline);
        }
    }
}
