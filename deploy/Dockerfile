# One image for every stage. Build it from the top of a checkout after `make build`
# on Linux, or of a release archive:
#
#   docker build -f deploy/Dockerfile -t sluice .
ARG BASE=debian:trixie-slim
FROM ${BASE}

# The image's /usr is what programs see in the `host` template, so add their tools here.
RUN apt-get update \
	&& apt-get install -y --no-install-recommends ca-certificates curl git nodejs npm python3 python3-pip runsc \
	&& rm -rf /var/lib/apt/lists/* \
	&& useradd --system --uid 65532 --create-home --home-dir /var/lib/sluice sluice

# A volume for the audit index takes this mode, so that admission can write it under any user id.
RUN install -d -m 1777 /var/lib/sluice-index

COPY bin/sluice bin/sluice-agent /usr/local/bin/

USER 65532
ENV HOME=/var/lib/sluice
EXPOSE 4222 4280
ENTRYPOINT ["sluice"]
CMD ["--help"]
