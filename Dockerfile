# A worker, or any other role. Dockerfile.gpu builds on it, and Dockerfile.api leaves torch out.
FROM python:3.14-slim

# One of PyTorch's indexes: of CPU builds for a far smaller image, or of an older CUDA.
ARG TORCH_INDEX
ARG TORCH_VERSION=2.16.0
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==$TORCH_VERSION torchvision==0.29.2

COPY pyproject.toml README.md LICENSE /src/
COPY core /src/core
COPY store /src/store
COPY api /src/api
COPY worker /src/worker
COPY cli /src/cli
COPY migrations /src/migrations
RUN pip install --no-cache-dir /src

RUN useradd --uid 10001 --create-home --home-dir /var/lib/cdlgan cdlgan
USER 10001
WORKDIR /var/lib/cdlgan
ENV CDLGAN_HOME=/var/lib/cdlgan
EXPOSE 8000
CMD ["cdlgan", "api", "--host", "0.0.0.0"]
