# moh, git and Python, for CI jobs. Build your toolchain's image on it: docker build -f Containerfile -t moh .
FROM debian:13-slim AS wheels
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates gcc libc6-dev libcap-dev libseccomp2 python3-dev python3-venv ripgrep
COPY . /moh
RUN /moh/scripts/dist /wheels && python3 -m venv /opt/moh && \
    /opt/moh/bin/pip install --no-index --find-links /wheels /wheels/moh-*.whl

FROM debian:13-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git jq python3 && \
    rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1000 moh
COPY --from=wheels /opt/moh /opt/moh
RUN ln -s /opt/moh/bin/moh /usr/local/bin/moh
USER 1000
WORKDIR /home/moh
