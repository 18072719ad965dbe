# The zoo.cfg for `make run`. Without one the server uses its defaults.
CONFIG ?=
# The server that `make zkcli` talks to.
SERVER ?= 127.0.0.1:2181
# Further arguments for pytest, such as `-k kazoo --server java`, or for the benchmark.
ARGS ?=
# Chooses the run of a seeded suite.
SEED ?= 0
# How many seeds `make simulate` runs.
SEEDS ?= 10000
# How long `make fuzz` gives each target.
FUZZ_SECONDS ?= 600

# The last release, from which `make migration` upgrades.
RELEASED := fccc255

VENV := target/venv
CLIENTS := compat-tests/clients
HISTORY := compat-tests/faults/history
PYTHON := $(VENV)/.installed
NODE := target/node/node_modules/.bin
PAGE := src/admin/status_page/assets
JARS := target/jars/.installed
OLDER_JARS := target/older-jars/.installed
NEWER_JARS := target/newer-jars/.installed
OLDEST_JARS := $(foreach version,3.4.14 3.5.3-beta 3.5.10 3.6.4 3.7.2,target/jars-$(version)/.installed)

# The tests mostly wait for servers, so several run at once.
PYTEST := $(VENV)/bin/pytest --numprocesses 3 --dist loadgroup
BENCHMARK := PYTHONPATH=compat-tests $(VENV)/bin/python -m benchmark
# It is root only inside its own namespaces, where it needs the tools in sbin.
NETWORK_FAULTS = cd compat-tests && PATH="$$PATH:/usr/sbin" unshare --user --map-root-user --net \
	../$(VENV)/bin/python -u -m faults --seed $(SEED)

.DELETE_ON_ERROR:

# Running

.PHONY: build run cluster zkcli dist

build: rocksdb
	cargo build --locked --release --features kerberos

run: build
	exec target/release/ironkeeper serve $(CONFIG)

cluster: build
	exec scripts/cluster.sh

zkcli: $(JARS)
	java -cp 'target/jars/*' -Dorg.slf4j.simpleLogger.defaultLogLevel=error \
		org.apache.zookeeper.ZooKeeperMain -server $(SERVER)

dist: build
	@scripts/require.sh dist
	scripts/dist.sh target/release/ironkeeper target/dist

# Everyday tests

.PHONY: test lint unit-tests compat-tests network-fault-tests

# Packages come first, since only one installer can run. Then downloads overlap with compiling.
test: rocksdb test-packages
	$(MAKE) --jobs 2 build test-tools
	$(MAKE) lint unit-tests compat-tests network-fault-tests

# Java and C are linted as they are compiled.
lint: rocksdb test-tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(VENV)/bin/ruff format --check compat-tests
	$(VENV)/bin/ruff check compat-tests
	cd compat-tests && ../$(VENV)/bin/mypy harness conftest.py benchmark
	cd compat-tests && ../$(VENV)/bin/mypy --follow-imports=silent faults apps packages --exclude /test_
	cd $(CLIENTS)/go && ! gofmt -d . | grep . && go vet .
	cd $(HISTORY) && ! gofmt -d . | grep . && go vet .
	cd $(PAGE) && "$(CURDIR)/$(NODE)/biome" ci --error-on-warnings
	$(NODE)/tsc --noEmit --strict --allowJs --checkJs --target es2023 $(PAGE)/page.js
	shellcheck .ci/run $(shell git ls-files '*.sh')

unit-tests: rocksdb
	cargo test --locked --workspace --exclude ironkeeper-fuzz

compat-tests: build test-tools
	DISK_SLICE=1 $(PYTEST) compat-tests -m 'slice or not long' $(ARGS)

network-fault-tests: build test-tools
	cd $(HISTORY) && go test .
	$(NETWORK_FAULTS) --only three --seconds 20

# Long suites

.PHONY: simulate replay planted ensembles operations migration security faults network-faults disk-faults input-faults fuzz soak
.PHONY: package-tests cargo-install-test

simulate: rocksdb
	SEED=$(SEED) SEEDS=$(SEEDS) cargo test --locked --profile simulation --test simulator \
		many_seeds_pass -- --ignored --nocapture

replay: rocksdb
	SEED=$(SEED) cargo test --locked --test simulator replay -- --ignored --nocapture

planted: rocksdb
	scripts/planted.sh $(ARGS)

ensembles: build test-tools
	$(PYTEST) compat-tests/ensemble $(ARGS)

operations: build test-tools
	$(PYTEST) compat-tests/operations compat-tests/history $(ARGS)

migration: build test-tools $(OLDEST_JARS) target/released/ironkeeper
	$(VENV)/bin/pytest compat-tests/migration -m long -rP $(ARGS)

security: build test-tools
	$(PYTEST) compat-tests/security $(ARGS)

faults: network-faults disk-faults input-faults

network-faults: build test-tools target/released/ironkeeper
	$(NETWORK_FAULTS) $(ARGS)

disk-faults: build test-tools
	DISK_SEED=$(SEED) $(PYTEST) compat-tests/disk $(ARGS)

input-faults: build test-tools
	$(PYTEST) compat-tests/input $(ARGS)

fuzz: rocksdb target/cargo-fuzz
	fuzz/run.sh $(FUZZ_SECONDS) $(ARGS)

soak: build $(PYTHON)
	cd compat-tests && ../$(VENV)/bin/python -u -m faults.soak --seed $(SEED) $(ARGS)

package-tests: build test-tools target/debian/systemd.tar target/released/ironkeeper
	@scripts/require.sh dist package-tests
	RELEASED=$(RELEASED) $(VENV)/bin/pytest compat-tests/packages \
		--ignore compat-tests/packages/test_cargo_install.py $(ARGS)

# It compiles RocksDB.
cargo-install-test: test-tools
	$(VENV)/bin/pytest compat-tests/packages/test_cargo_install.py $(ARGS)

include compat-tests/apps/apps.mk

# Benchmarks

.PHONY: bench bench-scale bench-chart page-picture

bench: build $(PYTHON) $(JARS) target/idle-server
	$(BENCHMARK).speed $(ARGS)

bench-scale: build $(PYTHON) $(JARS)
	@scripts/require.sh bench-scale
	$(BENCHMARK).scale $(ARGS)

bench-chart: $(PYTHON)
	$(BENCHMARK).chart docs/performance.svg $(or $(ARGS),target/bench.json)

# The README's picture of the status page.
page-picture: build test-packages $(PYTHON)
	PYTHONPATH=compat-tests $(VENV)/bin/python -m operations.picture docs/status-page.png

# What the targets above need

.PHONY: rocksdb test-tools test-packages

rocksdb:
	@scripts/require.sh build
	@scripts/rocksdb.sh

test-tools: test-packages $(PYTHON) $(JARS) $(OLDER_JARS) $(NEWER_JARS)
test-tools: target/prometheus target/idle-server $(NODE)/tsc
test-tools: $(addprefix target/clients/,java go c) target/history target/intercept.so

test-packages:
	@scripts/require.sh java python tests

$(PYTHON): compat-tests/requirements.txt
	@scripts/require.sh python
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(NODE)/tsc: | test-packages
	npm install --silent --no-save --ignore-scripts --prefix target/node @biomejs/biome@2.6.12 typescript@7.1.2

$(OLDER_JARS): MAVEN_FLAGS := -Dzookeeper.version=3.8.6
$(NEWER_JARS): MAVEN_FLAGS := --activate-profiles newer
$(OLDEST_JARS): MAVEN_FLAGS = -Dzookeeper.version=$(@D:target/jars-%=%)
$(JARS) $(OLDER_JARS) $(NEWER_JARS) $(OLDEST_JARS): compat-tests/pom.xml
	@scripts/require.sh java
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< $(MAVEN_FLAGS) dependency:copy-dependencies \
		-DoutputDirectory="$(CURDIR)/$(@D)"
	touch $@

# It builds in a copy of our directory, for the dependencies there. Cargo could take our own crates
# for fresh too, so they are cleaned. It runs from here, to find .cargo/rocksdb.toml.
target/released/ironkeeper: FLAGS = --locked --release \
	--manifest-path $(@D)/source/Cargo.toml --config 'build.target-dir="$(@D)/build"'
target/released/ironkeeper: | build
	rm -rf $(@D)
	mkdir -p $(@D)/source $(@D)/build
	git archive --output $(@D)/source.tar $(RELEASED)
	tar --extract --touch --file $(@D)/source.tar --directory $(@D)/source
	cp -a target/release $(@D)/build
	cargo clean $(FLAGS) --package ironkeeper --package ironkeeper-jute
	cargo build $(FLAGS) --features kerberos
	mv $(@D)/build/release/ironkeeper $@
	rm -rf $(@D)/source.tar $(@D)/source $(@D)/build

target/debian/systemd.tar: scripts/debian-roots.sh | test-packages
	@scripts/require.sh package-tests
	$< $(@D)

target/prometheus: | test-packages
	scripts/prometheus.sh $@

target/idle-server: compat-tests/benchmark/idle_server.c
	mkdir -p $(@D)
	gcc -O2 -Wall -Wextra -Werror -o $@ $<

target/clients/java: $(wildcard $(CLIENTS)/java/*.java) $(JARS) | test-packages
	rm -rf $@ $@.partial
	javac -Xlint:all,-classfile,-path -Werror -cp 'target/jars/*' -d $@.partial $(filter %.java,$^)
	mv $@.partial $@

target/clients/go: $(wildcard $(CLIENTS)/go/*) | test-packages
	cd $(CLIENTS)/go && go build -buildvcs=false -o "$(CURDIR)/$@" .
	touch $@

target/history: $(wildcard $(HISTORY)/*) | test-packages
	cd $(HISTORY) && go build -buildvcs=false -o "$(CURDIR)/$@" .
	touch $@

target/clients/c: $(wildcard $(CLIENTS)/c/*) | test-packages
	mkdir -p $(@D)
	gcc -Wall -Wextra -Werror -DTHREADED -o $@ $(filter %.c,$^) -lzookeeper_mt -pthread

target/intercept.so: compat-tests/disk/intercept.c | test-packages
	gcc -Wall -Wextra -Werror -O1 -shared -fPIC -o $@ $<

target/cargo-fuzz:
	@scripts/require.sh build
	cargo install --locked --debug --root $@ cargo-fuzz@0.13.2
