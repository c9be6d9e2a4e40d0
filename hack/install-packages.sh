#!/bin/sh
# Installs what the tests and the local cluster need beside Go. Without apt, it names what is missing.
# The argument is the list of the cluster's extras. It may also have "browser" for the test of the HTML report,
# and "databases" for test/databases.
set -eu
PATH=$PATH:/usr/sbin:/sbin

missing=
# need PACKAGE PROGRAM
need() { command -v "$2" >/dev/null || missing="$missing $1"; }
need busybox-static busybox
need e2fsprogs mkfs.ext4
need gcc gcc
need iproute2 ip
need mount losetup
need nftables nft
need pkg-config pkg-config
need sqlite3 sqlite3
need util-linux nsenter
need xfsprogs mkfs.xfs
pkg-config --exists libseccomp 2>/dev/null || missing="$missing libseccomp-dev libc6-dev"
case ${1-} in *examples* | *databases*)
	ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1 || missing="$missing postgresql"
	[ -d /usr/share/zoneinfo ] || missing="$missing tzdata"
	;;
esac
case ${1-} in *browser*) need chromium chromium ;; esac
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "Install these packages, named here as Debian names them, and try again:$missing" >&2
	exit 1
fi
echo "Installing$missing"
sudo=sudo
[ "$(id -u)" != 0 ] || sudo=

# Only the packages' programs are wanted. Two files see to that, and are removed afterwards.
made=
trap '$sudo rm -f $made' EXIT
trap 'exit 130' HUP INT TERM
# lend FILE MODE TEXT writes FILE, unless the machine has its own.
lend() {
	[ ! -e "$1" ] || return 0
	made="$made $1"
	printf '%b\n' "$3" | $sudo install -D -m "$2" /dev/stdin "$1"
}
lend /usr/sbin/policy-rc.d 755 '#!/bin/sh\nexit 101' # start no service now
case $missing in *postgresql*) # and make no database, which would start at the next boot
	lend /etc/postgresql-common/createcluster.d/faultcsi.conf 644 'create_main_cluster = false' ;;
esac

$sudo apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
