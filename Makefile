PYTHON ?= python3
BIN := .venv/bin

export AWS_EC2_METADATA_DISABLED := true
export DAGSTER_DISABLE_TELEMETRY := 1
# Tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-java test-servers bench lint

demo: .venv/installed
	$(BIN)/compaction-assets demo

test: .venv/installed
	$(BIN)/pytest -n 3 --dist loadgroup compaction_assets_tests

test-slow: .venv/installed
	$(BIN)/pytest -n 3 --dist loadgroup -m slow compaction_assets_tests

test-java: .venv/java-installed
	$(BIN)/pytest -n 2 --dist loadfile -m java compaction_assets_tests/java $(ARGS)

test-servers: .venv/servers-installed
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m servers -rfEP --show-capture=stdout \
		compaction_assets_tests/servers $(ARGS)

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/java-installed: .venv/installed
	$(BIN)/pip install --quiet --editable '.[java]'
	touch $@

# s3fs needs an older botocore than the newest boto3 does. Left to match them, pip tries dozens.
.venv/servers-installed: .venv/installed Makefile
	$(BIN)/pip install --quiet --no-warn-conflicts 's3fs>=2026.9' gcsfs adlfs
	$(BIN)/pip install --quiet 'pyiceberg[sql-postgres]' 'moto[glue]' flask flask-cors py4j selenium \
		gcp-storage-emulator==2026.7.19 "boto3==$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')"
	touch $@
