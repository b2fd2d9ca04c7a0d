PYTHON ?= python3
VENV ?= .venv
IMAGE ?= localhost/maas-operator:0.1.0
CONTAINER_TOOL ?= $(firstword $(foreach tool,docker podman buildah,$(shell command -v $(tool))))
UV := .uv/bin/uv
BIN := $(VENV)/bin

.PHONY: setup demo test lint generate bench fuzz image

setup: $(UV)
	@UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --quiet --locked --all-extras --compile-bytecode --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==0.14.0

demo: setup
	@$(BIN)/maas-operator sandbox --demo --dir .sandbox

test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m hack.generate --check

generate: setup
	$(BIN)/python -m hack.generate

bench: setup
	$(BIN)/python -m hack.bench $(ARGS)

fuzz: setup
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) run --quiet --locked --all-extras --group fuzz python -m hack.fuzz $(ARGS)

image:
	$(or $(CONTAINER_TOOL),$(error No container tool is on PATH. Install docker, podman or buildah)) build --tag $(IMAGE) $(ARGS) .
