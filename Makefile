PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

UV ?= $(BIN)/uv
DIST ?= dist
OLDEST := .venv-oldest
# PYENV_VERSION makes a pyenv shim resolve despite .python-version. Given only "3.12", uv finds or downloads one.
OLDEST_PYTHON ?= $(shell PYENV_VERSION=3.12 python3.12 -c 'import sys; print(sys.executable)' 2>/dev/null || echo 3.12)
# PySpark is published only as a source archive, which contains nothing to compile.
WHEELS_ONLY := --only-binary :all: --no-binary pyspark

# Recreate .venv if it is missing, or if its interpreter is not $(PYTHON).
get_python_version = $(shell $(1) -c 'import sys; print(sys.version)' 2>/dev/null || echo $(1) not found)
ifneq ($(call get_python_version,$(PYTHON)),$(call get_python_version,$(BIN)/python))
.PHONY: .venv/installed
VENV_FLAGS := --clear
endif

.PHONY: demo test test-oldest run-oldest lint reference dist java

demo: java .venv/installed
	$(BIN)/satisfaction demo --out out

test: java .venv/installed
	$(BIN)/pytest -q --numprocesses 2 --dist loadgroup

# test-oldest runs the test suite, and run-oldest the main job, on the oldest supported Python and libraries.
test-oldest: java $(OLDEST)/installed
	$(OLDEST)/bin/pytest -q --numprocesses 2 --dist loadgroup

run-oldest: java $(OLDEST)/installed
	rm -rf $(OLDEST)/out
	$(OLDEST)/bin/satisfaction simulate --users 400 --out $(OLDEST)/out
	$(OLDEST)/bin/satisfaction run --input $(OLDEST)/out/events --out $(OLDEST)/out --tasks search_failure \
	  --config conf/quick.yaml

# Builds the files for spark-submit. The environment excludes PySpark, which the cluster supplies. See docs/cluster.md.
dist: $(if $(wildcard $(UV)),,.venv/installed)
	rm -rf $(DIST)/environment $(DIST)/*.whl
	$(UV) build --quiet --python $(PYTHON) --out-dir $(DIST)
	$(UV) venv --quiet --relocatable --python $(PYTHON) $(DIST)/environment
	$(UV) pip install --quiet --compile-bytecode --only-binary :all: --python $(DIST)/environment $(DIST)/*.whl
	tar --create --directory $(DIST)/environment --use-compress-program "gzip -1" --file $(DIST)/environment.tar.gz .
	cp -R jobs conf $(DIST)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Regenerates docs/features.md and docs/settings.md from the code.
reference: .venv/installed
	$(BIN)/python docs/reference.py

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
	  echo "Spark needs Java 17 or 21, and none was found. Install it (apt install openjdk-17-jre-headless," \
	    "or brew install openjdk@17), or set JAVA_HOME." >&2; exit 1; }

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null || { \
	  echo "PYTHON=$(PYTHON) was not found, or is older than 3.12. Install Python $$(cat .python-version)," \
	    "or select another interpreter: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(BIN)/pip install --quiet --quiet --disable-pip-version-check $(WHEELS_ONLY) --editable ".[connect,dev]"
	touch $@

$(OLDEST)/installed: pyproject.toml conf/oldest.txt | .venv/installed
	$(UV) venv --quiet --clear --python $(OLDEST_PYTHON) $(OLDEST)
	$(UV) pip install --quiet --python $(OLDEST) --constraint conf/oldest.txt --editable ".[spark,dev]"
	touch $@
