# docker build --target userdata-scrubber -t userdata-scrubber:0.1.0 --build-arg VERSION=0.1.0 .
# The other target is gardener-extension-userdata-scrubber.

FROM --platform=$BUILDPLATFORM golang:1.26 AS source
WORKDIR /src
# The official image pins its own Go, which may be a patch behind go.mod.
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
COPY go.mod go.sum ./
RUN go mod download
COPY . .

FROM source AS build
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH go build -tags=grpcnotrace -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/ ./cmd/...

FROM scratch AS base
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=source /usr/share/zoneinfo /usr/share/zoneinfo
USER 65532:65532

FROM base AS gardener-extension-userdata-scrubber
COPY --from=build /out/gardener-extension-userdata-scrubber /
ENTRYPOINT ["/gardener-extension-userdata-scrubber"]

FROM base AS userdata-scrubber
COPY --from=build /out/userdata-scrubber /
ENTRYPOINT ["/userdata-scrubber"]
