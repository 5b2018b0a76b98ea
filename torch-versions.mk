# Runs the capture tests on the newest and the oldest torch that pyprof supports. Both are CUDA
# builds of several GB each, so this stays outside CI. Neither needs a GPU.

TORCH_new := torch==2.14.1 torchvision==0.29.1
# torch 2.4 imports setuptools when it compiles.
TORCH_old := torch==2.4.1 setuptools

.PHONY: test-torch-versions
.PRECIOUS: .venv-torch-%/.installed

test-torch-versions: test-torch-new test-torch-old

.venv-torch-%/.installed: pyproject.toml torch-versions.mk
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(TORCH_$*) hypothesis pytest --editable .
	touch $@

test-torch-%: .venv-torch-%/.installed nsys
	PYPROF_NSYS="$(NSYS)" .venv-torch-$*/bin/python -m pytest tests/capture tests/stacks
