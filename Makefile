PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Side environments are slow to build, so they live outside the checkout.
export CTRFLOW_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ctrflow

.PHONY: setup demo up bench test test-integration check-install lint tensorflow tensorflow-gpu tensorflow-tpu peers horovod triton nvtabular kubernetes

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)] and "The pins are for Python 3.11 and 3.12. Run: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing ctrflow and its dependencies. This takes a few minutes."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[airflow,kubernetes,postgres,s3,delta,iceberg,dev]"
	scripts/install-sharding.sh $(BIN)/python
	@$(BIN)/python -m compileall -q pipeline operators
	@touch $@

demo: setup
	@CTRFLOW_CONFIGS=configs $(BIN)/python -m ctrflow_airflow.demo dags demo
	@echo "To type the commands above, first run: source $(BIN)/activate"

CONFIGS ?= configs
up: setup
	@exec $(BIN)/ctrflow up "$(CONFIGS)"

# For example: make bench BENCH="training --device cuda"
bench: peers
	$(BIN)/python -m benchmarks $(BENCH)

test: tensorflow
	$(BIN)/python -m pytest -m "not integration" --numprocesses 2 --dist loadfile

test-integration: peers horovod kubernetes
	$(BIN)/python -m pytest -m integration --numprocesses 2 --dist loadfile --no-loadscope-reorder

check-install: setup
	.ci/check-install

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tensorflow: $(VENV)/.tensorflow

$(VENV)/.tensorflow: $(VENV)/.installed
	scripts/install-tensorflow.sh $(BIN)/python
	@touch $@

tensorflow-gpu tensorflow-tpu:
	@scripts/build-tensorflow.sh $(PYTHON) "$(CTRFLOW_CACHE)/$@" $(@:tensorflow-%=%)

peers: $(VENV)/.peers triton nvtabular

$(VENV)/.peers: $(VENV)/.tensorflow
	$(BIN)/python -m pip install --quiet --constraint constraints.txt catboost deepctr-torch lightgbm torch-rechub
	@touch $@

horovod:
	@scripts/build-horovod.sh $(PYTHON) "$(CTRFLOW_CACHE)/horovod"

triton:
	@scripts/build-triton.sh $(PYTHON) "$(CTRFLOW_CACHE)/triton"

nvtabular:
	@scripts/build-nvtabular.sh $(PYTHON) "$(CTRFLOW_CACHE)/nvtabular"

kubernetes:
	@scripts/build-kubernetes.sh "$(CTRFLOW_CACHE)/kubernetes"
