# From the repository's root: docker build -f deploy/docker/Dockerfile -t hedgerow .
FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv
COPY pyproject.toml README.md deploy/raspberry-pi/constraints.txt /src/
COPY hedgerow /src/hedgerow
RUN uv venv /opt/hedgerow \
    && uv pip install --python /opt/hedgerow --no-cache --compile-bytecode --torch-backend cpu \
        --constraint /src/constraints.txt /src

FROM python:3.12-slim
COPY --from=build /opt/hedgerow /opt/hedgerow
# A kit's key is its owner's alone, so the image must run as any user: torch asks for a name, numba for a home.
ENV PATH=/opt/hedgerow/bin:$PATH USER=hedgerow HOME=/tmp
USER 1000:1000
ENTRYPOINT ["hedgerow"]
