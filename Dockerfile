# The issuer alone: a static binary and CA certificates, run by a user that is not root.
ARG GO_IMAGE=golang:1.26
FROM ${GO_IMAGE} AS build
# The final image has no shell to make its folders with.
WORKDIR /empty
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /issuer ./cmd/issuer

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
COPY --from=build /issuer /usr/local/bin/issuer
ENV PATH=/usr/local/bin ISSUER_CONFIG=/etc/issuer/issuer.yaml ISSUER_DATA_DIR=/data
USER 65532:65532
VOLUME /data
EXPOSE 8400
ENTRYPOINT ["issuer"]
CMD ["serve"]
