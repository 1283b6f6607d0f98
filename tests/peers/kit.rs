//! The folder that holds the controllers, which this project neither ships nor builds. The benchmarks use it too.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use testbed::{Json, Testbed, eventually, kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Argo,
    Flagger,
    Lbc,
}

impl Peer {
    /// Its folder, its binary, and what the table calls it.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Argo => ["argo-rollouts", "rollouts-controller", "Argo"],
            Self::Flagger => ["flagger", "flagger", "Flagger"],
            Self::Lbc => ["aws-load-balancer-controller", "aws-load-balancer-controller", "LBC"],
        }
    }
}

pub struct Kit(PathBuf);

impl Kit {
    /// Panics with all that is missing for these controllers.
    pub fn find(peers: BTreeSet<Peer>) -> Self {
        let folder = std::env::var_os("PEERS_DIR").filter(|folder| !folder.is_empty());
        let kit = Self(folder.as_ref().map_or("$PEERS_DIR".into(), PathBuf::from));
        let mut missing = Vec::new();
        for peer in peers {
            let has_crds = kit.crds(peer).read_dir().is_ok_and(|mut files| files.next().is_some());
            missing.extend((!has_crds).then(|| kit.crds(peer).join("*.yaml")));
            missing.extend([kit.binary(peer), kit.path(peer, "version")].into_iter().filter(|file| !file.is_file()));
        }
        let list: String = missing.iter().map(|path| format!("\n  {}", path.display())).collect();
        let cause = if folder.is_some() { "PEERS_DIR is incomplete" } else { "PEERS_DIR is not set" };
        assert!(missing.is_empty(), "{cause} (see docs/controllers.md). Missing:{list}");
        kit
    }

    pub fn binary(&self, peer: Peer) -> PathBuf {
        self.path(peer, peer.names()[1])
    }

    pub async fn install_crds(&self, bed: &Testbed, peers: &BTreeSet<Peer>) {
        for peer in peers {
            let crds = self.crds(*peer).display().to_string();
            bed.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &crds]).await.assert_success();
        }
        // `kubectl wait` gives up on a definition that has no conditions yet.
        eventually("the CRDs are established", async || {
            bed.kube.list(kind::CRD, "").await.iter().all(|crd| crd.has_condition("Established"))
        })
        .await;
    }

    fn crds(&self, peer: Peer) -> PathBuf {
        self.path(peer, "crds")
    }

    /// Its name and version. A binary that was built from source need not know its own.
    pub fn release(&self, peer: Peer) -> String {
        let version = std::fs::read_to_string(self.path(peer, "version")).expect("cannot read a `version` file");
        format!("{} {}", peer.names()[2], version.trim())
    }

    fn path(&self, peer: Peer, name: &str) -> PathBuf {
        self.0.join(peer.names()[0]).join(name)
    }
}

/// `verify` has it check weights and targets in ELBv2.
pub fn configure_argo(command: &mut Command, verify: bool) {
    // It can only listen on every interface, and runs on without a listener whose port is not valid.
    command.args(["--leader-elect=false", "--metricsPort=-1", "--healthzPort=-1", "--qps=200", "--burst=400"]);
    command.arg(format!("--aws-verify-target-group={verify}"));
    command.env("ROLLOUT_VERIFY_RETRY_INTERVAL", "1").env("POD_NAMESPACE", "default");
}
