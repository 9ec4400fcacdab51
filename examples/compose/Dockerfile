# The issuer, beside the programs that serve.sh and try.sh need. For production, use the Dockerfile at the top.
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /issuer ./cmd/issuer

FROM postgres:18
RUN apt-get update && apt-get install -y --no-install-recommends curl jq && install -d -o 65532 /site
COPY --from=hashicorp/vault:2.0.1 /bin/vault /usr/local/bin/
COPY --from=build /issuer /usr/local/bin/
USER 65532
ENV HOME=/site
WORKDIR /site
STOPSIGNAL SIGTERM
ENTRYPOINT ["/example/serve.sh"]
