# From the top of the checkout: docker build -f examples/real-kubernetes/Dockerfile -t muster:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY muster_core muster_core
COPY apiserver_stub apiserver_stub
COPY scheduler scheduler
COPY nodeagent nodeagent
COPY muster muster
RUN python -m pip wheel --no-deps --wheel-dir dist .
RUN python -m venv /opt/muster && /opt/muster/bin/pip install --constraint constraints.txt dist/*.whl

FROM python:3.11-slim
COPY --from=build /opt/muster /opt/muster
ENV PATH=/opt/muster/bin:$PATH
USER 65532
ENTRYPOINT ["muster"]
CMD ["schedule"]
