PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/pip install --quiet --constraint requirements.lock --editable

.PHONY: demo test docs lock bench

demo: .venv/runtime
	$(BIN)/kgfarm demo

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --dist loadfile

docs: .venv/dev
	$(BIN)/python docs/generate_reference.py

# Pins the latest release of every library that the others allow.
lock: .venv/runtime
	$(BIN)/pip install --quiet uv
	echo '# Pinned versions for development and CI. `make lock` writes this file from pyproject.toml.' > requirements.new
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --no-header --no-annotate >> requirements.new
	mv requirements.new requirements.lock

.venv/runtime: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/dev: .venv/runtime
	$(INSTALL) '.[dev]'
	touch $@

# docs/benchmarks.md says what these directories contain.
SCRATCH ?= .bench
RUN = $(BIN)/python -m benchmarks
peer = $(SCRATCH)/$(1)/bin/python

bench: .venv/dev $(foreach name,autogluon feast featuretools openfe ydata,$(call peer,$(name)))
	@test -d "$(DATA)" -a -d "$(CORPUS)" -a -f "$(LABELS)" || { echo "Set DATA, CORPUS and LABELS."; exit 1; }
	$(INSTALL) '.[bench]'
	$(RUN).startup
	$(RUN).tables corpus $(CORPUS)
	$(RUN).tables speed $(SCRATCH)/tables --ydata $(call peer,ydata)
	$(RUN).tables memory $(SCRATCH)/tables
	$(RUN).sources postgresql partitions parity --relational $(DATA)/relational
	$(RUN).colr $(OTHER_REPOSITORIES) $(DATA)/tasks $(DATA)/relational --trained-on $(TRAINING_REPOSITORIES)
	$(RUN).pipelines labels $(LABELS) $(CORPUS)
	$(RUN).pipelines sweep $(CORPUS)
	$(RUN).pipelines speed $(CORPUS) --every 40 --seed 7
	$(BIN)/kgfarm --workspace $(SCRATCH)/others ingest $(OTHER_REPOSITORIES)
	$(BIN)/python -c "import kgfarm; kgfarm.KGFarm('$(SCRATCH)/others').measure(64)"
	$(RUN).models $(SCRATCH)/others
	$(RUN).keys $(DATA)/relational
	$(RUN).times $(DATA)
	$(RUN).options $(DATA)/relational
	$(RUN).synthesis $(DATA)/temporal --scale --featuretools $(call peer,featuretools) $(if $(GETML),--getml $(GETML))
	$(RUN).enrich --feast $(call peer,feast) --relational $(DATA)/relational
	$(RUN).preparer $(DATA)/tasks --openfe $(call peer,openfe) --autogluon $(call peer,autogluon)
	$(RUN).selection $(DATA)/tasks
	$(RUN).preparer_speed $(DATA)/tasks
	$(RUN).operators $(DATA)/lakes --cache $(SCRATCH)/operators
	$(RUN).endpoint $(CORPUS)/codebasics+py
	$(RUN).scale $(CORPUS) $(SCRATCH)
	$(RUN).calls $(SCRATCH)/workspace-0.1 $(SCRATCH)/workspace-1

# The repositories that the pretrained models learned from, and the others.
TRAINING_REPOSITORIES = $(addprefix $(CORPUS)/,$(shell grep -o '^| \[[^]]*/[^]]*' docs/credits.md | cut -c4- | tr / +))
OTHER_REPOSITORIES = $(filter-out $(TRAINING_REPOSITORIES),$(wildcard $(CORPUS)/*))

# Each peer has an environment of its own, because they need older versions of pandas.
autogluon_requirements = autogluon.features pyarrow
feast_requirements = 'feast>=0.69'
featuretools_requirements = featuretools 'pandas<3' 'setuptools<80' scikit-learn pyarrow
openfe_requirements = openfe matplotlib pyarrow 'scikit-learn<1.6' 'pandas<2.3'
ydata_requirements = ydata-profiling 'setuptools<80'

$(SCRATCH)/%/bin/python:
	$(PYTHON) -m venv $(SCRATCH)/$*
	$(SCRATCH)/$*/bin/pip install --quiet $($*_requirements)
