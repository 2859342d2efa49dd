# `fieldwise serve`, as a plain user, with models on the volume /cache. docs/reference/server.md shows how to run it.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY examples examples
COPY src src
RUN python -m venv /opt/fieldwise && /opt/fieldwise/bin/pip install --no-cache-dir ".[serve]"

FROM python:3.11-slim
RUN useradd --uid 1000 --create-home fieldwise && install -d -o 1000 -g 1000 /cache
COPY --from=build /opt/fieldwise /opt/fieldwise
ENV PATH=/opt/fieldwise/bin:$PATH FIELDWISE_CACHE=/cache/fieldwise HF_HOME=/cache/huggingface
USER 1000
WORKDIR /home/fieldwise
VOLUME /cache
EXPOSE 8000
# The first start downloads and converts the model before the port opens.
HEALTHCHECK --start-period=30m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('HEAD', '/readyz'); exit(c.getresponse().status != 200)"]
# It does not start without FIELDWISE_API_KEY or --no-api-key.
ENTRYPOINT ["fieldwise", "serve", "--host", "0.0.0.0"]
