#!/bin/sh
# install.sh [all | FLAW...] installs the ledger in $NAMESPACE with these flaws, and with none if none is named.
set -eu
here=$(dirname "$0")
: "${NAMESPACE:?set it to the namespace to install in}"

for flaw; do
	if [ "$flaw" != all ] && ! grep -qwF -- "flaw $flaw" "$here/ledger.sh"; then
		echo "there is no flaw named $flaw: see $here/README.md" >&2
		exit 1
	fi
done
kubectl create -n "$NAMESPACE" configmap ledger --from-file="$here/ledger.sh" --from-literal=flaws="$*"
# Validation would fetch the API's schema, which takes longer than all the rest.
kubectl create -n "$NAMESPACE" --validate=false -f "$here/ledger.yaml"
