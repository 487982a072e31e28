# From the top of the repository: docker build -f docker/Dockerfile -t ringway:0.3.0 .
ARG BASE=debian:13-slim

FROM $BASE AS build
WORKDIR /source
COPY . .
RUN DEB_BUILD_OPTIONS="nocheck noautodbgsym" scripts/package

FROM $BASE
# The package brings the libraries that it needs. curl is for the health check.
RUN --mount=type=bind,from=build,source=/source/build-package,target=/packages \
    useradd --uid 10001 --user-group --shell /usr/sbin/nologin ringway \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates curl systemd-standalone-sysusers /packages/ringway_*.deb \
    && apt-get distclean
COPY docker/ringway.toml /etc/ringway/ringway.toml

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=2s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:7464/readyz"]
ENTRYPOINT ["ringway"]
CMD ["run", "/etc/ringway/ringway.toml"]
