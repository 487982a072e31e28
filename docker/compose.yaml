# docker compose -f docker/compose.yaml up --build
# curl -i -H 'X-User-Id: 1' http://127.0.0.1:8080/
name: ringway

services:
  ringway:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:7464:7464
    volumes:
      # The folder, since a mounted file would not follow an editor that replaces it.
      - .:/etc/ringway:ro
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than timeouts.shutdown.
    stop_grace_period: 30s
    depends_on: [web]

  # Your service goes here. ringway follows `--scale web=N` through DNS.
  web:
    image: nginx:stable
    deploy:
      replicas: 3
