PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install audit sweep lab report sample docs test lint

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

audit: $(READY)
	$(BIN)/python -m workbench.audit example --out audit $(ARGS)

sweep: $(READY)
	$(BIN)/python -m workbench.train $(ARGS)

lab: $(READY)
	$(BIN)/jupyter lab notebooks/1-tour.ipynb --ServerApp.root_dir=. $(ARGS)

report: $(READY)
	$(BIN)/python -m workbench.report checkpoints/paper --fresh checkpoints/fresh --lstm checkpoints/lstm --out report.html

sample: $(READY)
	$(BIN)/python -c "from workbench.papers.sample import write_sample; write_sample('checkpoints/paper')"

docs: $(READY)
	$(BIN)/python docs/refresh.py

# One thread a process: the two test workers and what they start already fill two cores.
# Reordering would leave the notebooks, the slowest file, to one worker at the end.
test: $(READY)
	OMP_NUM_THREADS=1 PYTHONPATH="$(CURDIR)/tests/startup" \
		$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
