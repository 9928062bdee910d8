# Needs Python 3.11 or later and make. Each target builds the environments that it needs in .venvs/.
PYTHON ?= python3
MCP ?= mcp2
RUN ?= -m
FRAMEWORKS = openai-agents pydantic-ai langchain langchain-adapters adk claude fastmcp-tasks
UV = .venvs/uv/bin/uv
SUITE = build/conformance/node_modules/.bin/conformance
SDK_SOURCE = build/conformance/mcp-2.4.1
# Two cases are left out, since Wine makes no symbolic links and has no sh.
WINDOWS_TESTS = tests/windows tests/gateway/host_files tests/cli/test_storage.py \
	tests/gateway/test_relay.py tests/gateway/test_port.py \
	-k 'not a_link_is_followed and not times_out_during_a_restart'

# Many tests wait for a server or a timer, so one worker more than there are cores is quicker.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 1, 8))')
PYTEST = .venvs/$(MCP)/bin/python $(RUN) pytest -q -n $(WORKERS) --dist worksteal

export MCP_SERVER_TIME = $(CURDIR)/.venvs/time-server/bin/mcp-server-time
# The tests start hundreds of processes. Without .pyc files, each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-sdk test-frameworks test-install test-windows conformance schemas lint
.PHONY: bench bench-quick bench-docs soak dojo
.PRECIOUS: .venvs/%/ready

demo: .venvs/demo/ready
	@.venvs/demo/bin/python examples/runaway_agent.py

test: .venvs/$(MCP)/ready .venvs/time-server/ready
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venvs/$(MCP)/ready .venvs/time-server/ready
	$(PYTEST) $(ARGS)

test-sdk: .venvs/$(MCP)/ready .venvs/time-server/ready
	$(PYTEST) -m sdk $(ARGS)

test-frameworks: $(FRAMEWORKS:%=test-framework-%)

test-framework-%: .venvs/%/ready
	.venvs/$*/bin/python $(RUN) pytest -q tests/adapters/frameworks/test_$(subst -,_,$*).py

test-install: $(UV)
	UV=$(CURDIR)/$(UV) PYTHON=$(PYTHON) tests/install.sh

# Windows CPython under Wine. Its own pip installs the wheel, so that there is an mcpguard.exe.
test-windows .venvs/windows/ready: export WINEPREFIX = $(CURDIR)/.venvs/windows/wine
test-windows .venvs/windows/ready: export WINEDEBUG = -all
test-windows: .venvs/windows/ready
	$(UV) build --quiet --wheel --clear --out-dir build/windows
	tests/windows/python.sh -m pip install --quiet --no-index --no-deps --force-reinstall \
		--no-warn-script-location build/windows/*.whl
	tests/windows/python.sh -m pytest -q -p no:cacheprovider $(or $(ARGS),$(WINDOWS_TESTS))

.venvs/windows/ready: pyproject.toml tests/windows/prepare.sh | $(UV)
	UV=$(UV) tests/windows/prepare.sh $(CURDIR)/.venvs/windows
	@touch $@

# Needs Node 22 or later.
conformance: .venvs/conformance/ready $(SUITE) $(SDK_SOURCE)
	PYTHONPATH=$(SDK_SOURCE)/examples/servers/everything-server \
		.venvs/conformance/bin/python tests/conformance.py $(SUITE)

$(SUITE):
	npm install --silent --ignore-scripts --prefix build/conformance \
		@modelcontextprotocol/conformance@0.2.0-alpha.12

# The server that the suite expects is only in the SDK's source distribution.
$(SDK_SOURCE): | $(UV)
	.venvs/uv/bin/pip download --quiet --disable-pip-version-check --no-deps --no-binary mcp \
		--dest build/conformance mcp==2.4.1
	tar -xzf $@.tar.gz -C build/conformance

schemas: .venvs/mcp2/ready
	.venvs/mcp2/bin/python -m mcpguard._files.schema > docs/policy.schema.json
	.venvs/mcp2/bin/python -m mcpguard._files.schema tests > docs/tests.schema.json

lint: .venvs/mcp2/ready
	.venvs/mcp2/bin/ruff check
	.venvs/mcp2/bin/ruff format --check
	.venvs/mcp2/bin/mypy

# With any of these on the command line, `make bench` times the user's own call. They travel in
# the environment, so that neither make nor a shell reads the quotes and dollar signs of JSON.
OWN_CALL := $(foreach name,POLICY TOOL ARGUMENTS CALLER SERVER SCHEMA,\
	$(if $(findstring command line,$(origin $(name))),$(name)))
$(foreach name,$(OWN_CALL),$(eval export BENCH_$(name) := $$(value $(name)))$(eval unexport $(name)))

bench: .venvs/bench/ready
	@.venvs/bench/bin/python -m benchmarks$(if $(strip $(OWN_CALL)),.own_policy) $(ARGS)

bench-quick: .venvs/bench/ready
	@.venvs/bench/bin/python -m benchmarks.quick $(ARGS)

bench-docs: .venvs/bench/ready
	@.venvs/bench/bin/python -m benchmarks
	@.venvs/bench/bin/python -m benchmarks.publish

soak: .venvs/bench/ready
	@.venvs/bench/bin/python -m benchmarks.soak

dojo: .venvs/dojo/ready
	@.venvs/dojo/bin/python -m benchmarks.dojo

$(UV):
	@$(PYTHON) -m venv .venvs/uv
	@.venvs/uv/bin/pip install --quiet --disable-pip-version-check uv

# The tests and the benchmarks start these in many subprocesses.
.venvs/bench/ready .venvs/mcp2/ready .venvs/time-server/ready: export UV_COMPILE_BYTECODE = 1

.venvs/%/ready: pyproject.toml | $(UV)
	@$(UV) venv --quiet --clear --python $(PYTHON) .venvs/$*
	@$(UV) pip install --quiet --python .venvs/$* --editable . --group $*
	@touch $@
