#!/bin/sh
# Runs Kubernetes' external storage suite on the local cluster, which must have the extra `external`, and which it changes.
#
#   run.sh [SPECS [GINKGO FLAG...]]
#
# SPECS is a regular expression that picks specs by name, on the ext4 class only. If it is empty, all run.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
state=$here/../../.cluster
specs=${1-}
[ $# = 0 ] || shift
kubectl() { "$state/bin/kubectl" --kubeconfig "$state/kubeconfig" "$@"; }

# The specs need classes and an attach limit.
kubectl apply --filename "$here/classes.yaml"
kubectl --namespace faultcsi patch daemonset faultcsi-node --type json \
	--patch '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--max-volumes=24"}]'
kubectl --namespace faultcsi rollout status daemonset faultcsi-node --timeout 5m
kubectl wait csinodes --all --for 'jsonpath={.spec.drivers[0].allocatable.count}=24' --timeout 5m

definitions=$(mktemp -d)
trap 'rm -r "$definitions"' EXIT
# define CLASS TOPOLOGY-KEYS. Given keys, the suite takes every volume to be tied to them, and leaves out the specs that move one.
define() { sed "s|CLASS|$1|; s|KEYS|$2|" "$here/driver.yaml" >"$definitions/$1.yaml"; }
define external-ext4 ''
define external-xfs ''
define external-immediate topology.faultcsi.io/node

focus="\[external-ext4\].*($specs)"
skip='\[Disruptive\]'               # these need SSH or crictl
skip="$skip|any volume data source" # this needs the image of a volume populator

# move CLASS PATTERN runs some specs on another class than ext4's.
move() {
	skip="$skip|\[external-ext4\].*($2)"
	[ -n "$specs" ] || focus="$focus|\[$1\].*($2)"
}
move external-immediate 'performance|volume-modify-stress' # their claims have no pods
move external-immediate '\] topology '
if ! setpriv --dump | grep -q '^Capability bounding set:.*sys_resource'; then
	echo "This machine lacks CAP_SYS_RESOURCE, so the specs that grow a mounted ext4 are left to XFS."
	move external-xfs '\(default fs\).*while pod is using it|Generic Ephemeral-volume \(default fs\).*support expansion'
fi

"$state/libexec/ginkgo" run --procs 16 --timeout 1h --silence-skips --fail-on-empty --focus "$focus" --skip "$skip" \
	"$@" "$state/libexec/external-storage.test" -- \
	-provider skeleton -kubeconfig "$state/kubeconfig" -kubectl-path "$state/bin/kubectl" \
	-storage.testdriver "$definitions/external-ext4.yaml" \
	-storage.testdriver "$definitions/external-xfs.yaml" \
	-storage.testdriver "$definitions/external-immediate.yaml"
