# From the top of the checkout: docker build -f deploy/Dockerfile -t kvroute:TAG .
FROM debian:12 AS build
COPY . /src
RUN /src/scripts/package --no-wheel

FROM debian:12-slim
COPY --from=build /src/build/kvroute*.deb /tmp/
# The slim image would leave the licences out.
RUN echo "path-include /usr/share/doc/kvroute/licenses/*" > /etc/dpkg/dpkg.cfg.d/kvroute \
    && apt-get update && apt-get install -y --no-install-recommends ca-certificates /tmp/kvroute*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/kvroute*.deb
USER 65532:65532
EXPOSE 7001 7002
ENTRYPOINT ["kvroute"]
CMD ["serve", "--listen", "[::]:7001"]
