VENV := target/venv

.PHONY: test-tools
test-tools: $(VENV)/.installed target/jars/.installed

$(VENV)/.installed: compat-tests/requirements.txt
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

target/jars/.installed: compat-tests/pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory="$(CURDIR)/$(@D)"
	touch $@
