ARG PYTHON_IMAGE=docker.io/library/python:3.14-slim

FROM ${PYTHON_IMAGE} AS build
RUN pip install --no-cache-dir uv==0.14.0
# The root is read-only at run time, so whatever is not compiled here is compiled at every start.
ENV UV_PROJECT_ENVIRONMENT=/opt/maas UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --no-install-project
COPY README.md ./
COPY maas_operator maas_operator
RUN uv sync --locked --no-dev --no-editable

FROM ${PYTHON_IMAGE}
# The base image ships its standard library without bytecode.
RUN python -m compileall -q -x "site-packages|/test/" /usr/local/lib/python3.14
COPY --from=build /opt/maas /opt/maas
ENV PATH=/opt/maas/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that runAsNonRoot can be verified. Any other works too: nothing is written.
USER 65532:0
ENTRYPOINT ["maas-operator"]
CMD ["run"]
