apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "postgresql.fullname" . }}
  labels:
    {{- include "postgresql.labels" . | nindent 4 }}
data:
  postgresql.conf: |
    listen_addresses = '*'
    hba_file = '/etc/postgresql/pg_hba.conf'
    {{- range $name, $value := .Values.parameters }}
    {{ $name }} = {{ $value | toString | replace "'" "''" | squote }}
    {{- end }}
  pg_hba.conf: |
    local all all     trust
    host  all all all scram-sha-256
  init.sh: |
    set -eu
    wal=/var/lib/postgresql/wal/pg_wal
    # The database gets its name only when it is whole, so an interrupted first start can begin again.
    if [ ! -d "$PGDATA" ]; then
      [ ! -d "$PGDATA.new" ] || rm -rf "$wal" "$PGDATA.new"
      initdb --pgdata="$PGDATA.new" --waldir="$wal" --username=postgres --pwfile=/etc/postgresql-auth/password \
        --auth=scram-sha-256 --encoding=UTF8 --locale=C.UTF-8 --data-checksums --no-instructions
      mv "$PGDATA.new" "$PGDATA"
      sync "$(dirname "$PGDATA")"
    fi
    # fsGroup may have opened the directory to the group, which the server refuses.
    chmod 700 "$PGDATA"
