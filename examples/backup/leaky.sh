#!/bin/sh
# Takes a snapshot of a claim in $NAMESPACE, and tries again if that takes too long.
# It has a planted leak: it forgets the snapshot that it gave up on. fixed.sh does not.
set -eu
claim=$1

for attempt in 1 2 3 4 5; do
	snapshot=$claim-backup-$attempt
	kubectl create -n "$NAMESPACE" --validate=false -f - <<-YAML
		apiVersion: snapshot.storage.k8s.io/v1
		kind: VolumeSnapshot
		metadata: {name: $snapshot}
		spec: {volumeSnapshotClassName: faultcsi, source: {persistentVolumeClaimName: $claim}}
	YAML
	if kubectl wait -n "$NAMESPACE" "volumesnapshot/$snapshot" --for='jsonpath={.status.readyToUse}=true' --timeout=20s; then
		exit 0
	fi
done
exit 1
