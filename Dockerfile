# docker build --build-arg PROGRAM=hubagent (or memberagent) -t REPOSITORY:TAG .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG PROGRAM=hubagent
ARG VERSION=dev
ARG TARGETOS
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /agent \
    -ldflags "-s -w -X flotilla.dev/flotilla/pkg/version.Version=$VERSION" ./cmd/$PROGRAM

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /agent /agent
USER 65532:65532
ENTRYPOINT ["/agent"]
