# From the repository's root: docker build --file deploy/Dockerfile --tag sova .
FROM python:3.11-slim AS build
ARG EXTRAS=postgresql,s3,tracing
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY requirements/dev.txt ./pins.txt
COPY src ./src
RUN python -m venv /opt/sova && /opt/sova/bin/pip install --no-cache-dir --constraint pins.txt ".[${EXTRAS}]"

FROM python:3.11-slim
COPY --from=build /opt/sova /opt/sova
# Sova writes only to /data and /tmp. Volumes take their owner from these folders.
RUN useradd --uid 10001 --home-dir /data --no-create-home sova && install -d -o sova -m 700 /data /data/files
ENV PATH=/opt/sova/bin:$PATH SOVA_DATA=/data HF_HOME=/data/models
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8700 8701
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8700); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["sova"]
CMD ["serve", "--listen", "0.0.0.0:8700"]
