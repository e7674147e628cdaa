# From the repository's root: docker build -f docker/Dockerfile -t tuner .
FROM python:3.14-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY tuner /source/tuner
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres,parquet,excel]" \
    && rm -r /source \
    && useradd --uid 10001 --create-home tuner

# A number, so that Kubernetes can check that it is not root.
USER 10001
WORKDIR /home/tuner
# Compiled kernels and fonts go to a directory that stays writable when the rest is read-only.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
ENTRYPOINT ["tuner"]
CMD ["worker"]
