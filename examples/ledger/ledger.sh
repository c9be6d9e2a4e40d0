#!/bin/sh
# A small web service that keeps entries on a volume, one file for each, named by its SHA-256.
#
#   ledger serve                    opens the volume, and has httpd run this file for each request
#   GET /cgi-bin/ledger/add/ENTRY   stores an entry, and answers with all that there are
#   GET /cgi-bin/ledger/ready       the readiness probe
#
# $FLAWS names the planted flaws that are switched on, or is "all". README.md describes them.

data=/data
entries=$data/entries

flaw() { case " $FLAWS " in *" $1 "* | *" all "*) ;; *) return 1 ;; esac }

# store TEXT DRAFT FILE writes the file whole or not at all. Once it has succeeded, the file outlives a power cut.
store() {
	# The draft is empty already. If it were truncated, ext4 would write it out early and half hide a missing fsync.
	if flaw no-fsync; then options=notrunc; else options=notrunc,fsync; fi
	echo "$1" | dd of="$2" conv=$options status=none || flaw ignores-write-errors || return
	mv "$2" "$3" || return
	flaw no-fsync || sync "${3%/*}"
}

# list prints the entries. It checks a copy, since a second read of the volume might give other bytes.
list() (
	copy=$(mktemp -d) && trap 'rm -r "$copy"' EXIT && cd "$copy" && cp -r $entries . || exit
	flaw no-checksum || find entries -type f -exec sha256sum {} + |
		awk '$2 != "entries/" $1 { print $2 " is damaged" >"/dev/stderr"; exit 1 }' || exit
	find entries -type f -exec cat {} +
)

# add ENTRY writes by way of one draft file, which a lock guards.
add() {
	mkdir /tmp/lock 2>/dev/null || { echo "another request is writing" >&2 && return 1; }
	if ! { rm -f $data/draft && touch $data/draft; }; then
		flaw leaks-lock || rmdir /tmp/lock
		return 1
	fi
	sum=$(echo "$1" | sha256sum)
	store "$1" $data/draft "$entries/${sum%% *}"
	stored=$?
	rmdir /tmp/lock
	[ $stored = 0 ] && list
}

# ready does all that a request does, so it fails whenever one would.
ready() {
	flaw shallow-probe && return
	store probe $data/probe.$$ $data/probed && list >/dev/null
	works=$?
	rm -f $data/probe.$$
	return $works
}

# open sets up a new volume, and makes sure that an old one is ours.
open() {
	if flaw wipes-unreadable && ! grep -qx 1 $data/format; then
		rm -rf $entries $data/format
	fi
	names=$(ls $data) || return
	if ! echo "$names" | grep -qx format; then
		mkdir -p $entries && FLAWS='' store 1 $data/format.new $data/format || return
	fi
	grep -qx 1 $data/format && sync $data
}

serve() {
	# A directory of the node in place of the volume would look like a new volume.
	if ! awk -v data=$data '$5 == data && $4 == "/" { found = 1 } END { exit !found }' /proc/self/mountinfo; then
		echo "no volume is mounted on $data" | tee /dev/termination-log
		exit 1
	fi
	trap exit TERM
	until open; do sleep 1; done # Exiting would add kubelet's backoff to the outage.
	httpd -f -p 8080 -h /app &
	wait
}

# answer COMMAND... sends the command's output as an HTTP response.
answer() {
	if body=$("$@" 2>&1); then status="200 OK"; else status="500 Failed"; fi
	printf 'Status: %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$status" "$body"
}

case ${PATH_INFO-$1} in
serve) serve ;;
/ready) answer ready ;;
/add/?*) answer add "${PATH_INFO#/add/}" ;;
*) printf 'Status: 404 Not Found\r\n\r\n' ;;
esac
