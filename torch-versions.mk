# The newest and the oldest torch that pyprof supports. Both are CUDA builds of several GB each, and
# neither needs a GPU. The newest is also the one that `make test-cuda` runs on.

TORCH_NEW := torch==2.14.1 torchvision==0.29.1
# torch 2.4 imports setuptools when it compiles.
TORCH_OLD := torch==2.4.1 setuptools
OLD_VENV := .venv-torch-old

.PHONY: test-torch-versions test-torch-new test-torch-old

$(CUDA_VENV)/.installed: TORCH := $(TORCH_NEW)
$(OLD_VENV)/.installed: TORCH := $(TORCH_OLD)
$(CUDA_VENV)/.installed $(OLD_VENV)/.installed: pyproject.toml torch-versions.mk
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(TORCH) hypothesis pytest --editable .
	touch $@

test-torch-versions: test-torch-new test-torch-old

test-torch-new: $(CUDA_VENV)/.installed nsys
test-torch-old: $(OLD_VENV)/.installed nsys
test-torch-new test-torch-old:
	PYPROF_NSYS="$(NSYS)" $(<D)/bin/python -m pytest tests/capture tests/stacks
