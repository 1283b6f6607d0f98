# Scenarios spend most of their time waiting, so more run at once than there are cores. Each takes about 600 MB.
JOBS ?= 6

.PHONY: bench build demo fuzz lint manifests simulate simulate-replay simulate-unfixed test test-peers tools

build:
	cargo build --release --locked

# One scenario or topic: make test ONLY=stale_weights
test: tools
	cargo test --locked --no-fail-fast -- --test-threads=$(JOBS) $(ONLY)

# Beside real controllers, from the folder PEERS_DIR: see docs/controllers.md. One flow: make test-peers ONLY=abort
# Not all three runs of each: make test-peers RUNS=holding,catching
test-peers: tools
	ONLY=$(ONLY) RUNS=$(RUNS) cargo test --locked --test peers -- --ignored --nocapture

# See docs/simulation.md. Fewer histories, or other ones: make simulate HISTORIES=10000 FIRST_SEED=5000000
# To go on past a failure: make simulate FAILURES=100
simulate:
	cargo test --locked --release --test simulation -- --ignored --nocapture --test-threads=1 long::$(ONLY)

# Prints the trace of a history that a search has reported: make simulate-replay HISTORY='...'
simulate-replay:
	cargo test --locked --test simulation -- --ignored --nocapture --exact replay

# Takes each of several fixes out of a copy of the code, and expects the simulation to notice.
simulate-unfixed:
	tests/simulation/unfixed.sh

# Ten minutes for each parser.
fuzz:
	tests/fuzz/run.sh 600

lint:
	tests/install-tools.sh shellcheck
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	git ls-files -z '*.sh' .ci/run | PATH="$(CURDIR)/.tools/bin:$$PATH" xargs -0 shellcheck

# One incident: make demo INCIDENT=stale-weights
demo:
	tests/install-tools.sh
	cargo build --locked --bin kube-belay --example demo
	cargo run --locked --quiet --example demo -- --jobs $(JOBS) $(INCIDENT)

# About an hour on Linux: see docs/performance.md. Some rows: make bench ONLY=reviews,memory
bench:
	tests/install-tools.sh etcd kube-apiserver kube-controller-manager opa
	cargo bench --locked --bench bench -- $(ONLY) $(BENCH_FLAGS)

tools:
	tests/install-tools.sh etcd kube-apiserver kube-controller-manager kubectl helm moto_server prometheus promtool

manifests:
	PATH="$(CURDIR)/.tools/bin:$$PATH" deploy/manifests/render.sh > deploy/manifests/kube-belay.yaml
