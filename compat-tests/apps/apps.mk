# The real applications. The Makefile includes this file.

APPS := compat-tests/apps
JAVA_APPS := $(addprefix target/apps/,curator kafka solr)

.PHONY: apps apps-packages

apps: build apps-packages $(PYTHON) $(JARS) $(JAVA_APPS:=/classes) target/apps/postgresql
apps: target/apps/clickhouse target/apps/chdb/.installed
	$(VENV)/bin/pytest $(APPS) $(ARGS)

apps-packages:
	@scripts/require.sh java apps

$(JAVA_APPS:=/jars/.installed): target/apps/%/jars/.installed: $(APPS)/%/pom.xml | apps-packages
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies \
		-DoutputDirectory="$(CURDIR)/$(@D)"
	touch $@

$(JAVA_APPS:=/classes): target/apps/%/classes: target/apps/%/jars/.installed \
		$(wildcard $(APPS)/*.java $(APPS)/*/*.java)
	rm -rf $@ $@.partial
	javac -Xlint:all,-classfile,-path -Werror -proc:none -cp '$(<D)/*' -sourcepath $(APPS) \
		-d $@.partial $(APPS)/$*/*.java
	mv $@.partial $@

target/apps/postgresql: | apps-packages
	$(APPS)/patroni/postgresql.sh $@

target/apps/clickhouse: | apps-packages
	$(APPS)/clickhouse/unpack.sh $@

# Its dependencies, pandas and pyarrow, serve only formats that the tests do not ask for.
target/apps/chdb/.installed: $(APPS)/clickhouse/requirements.txt | $(PYTHON)
	rm -rf $(@D)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $(@D) \
		--requirement $<
	touch $@
