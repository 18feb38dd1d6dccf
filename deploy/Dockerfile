# One image for the code location, the daemon, the webserver and the workers. From the checkout:
#   docker build -f deploy/Dockerfile -t cache-platform .
FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY cache_platform /source/cache_platform
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[cluster]" dagster-k8s && rm -r /source

RUN useradd --create-home --uid 1000 dagster
USER 1000
ENV DAGSTER_HOME=/home/dagster
WORKDIR /home/dagster
COPY deploy/dagster.yaml deploy/celery_worker.py ./
CMD ["dagster", "code-server", "start", "-h", "0.0.0.0", "-p", "3030", "-m", "cache_platform.definitions"]
