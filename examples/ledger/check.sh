#!/bin/sh
# Adds an entry to the ledger in $NAMESPACE, as a client would. It passes if the answer has every
# entry that was ever acknowledged, and nothing but entries. It knows nothing of the flaws.
set -eu
cd "${STATE_DIR:?set it to an empty directory, in which the check remembers its entries}"

entry=entry-$(date +%s)-$$
kubectl get --raw "/api/v1/namespaces/$NAMESPACE/pods/ledger-0:8080/proxy/cgi-bin/ledger/add/$entry" >answer
echo "$entry" >>acknowledged

export LC_ALL=C # so that grep takes any bytes
if grep -aqvxE '(entry-[0-9]+-[0-9]+)?' answer; then
	echo "the ledger gave wrong data as if it were right"
	exit 1
fi
# Some faults destroy even synced data, which one copy cannot outlive. Wrong data is a flaw even then.
if [ -z "${MAY_LOSE_DATA-}" ] && lost=$(grep -cvxFf answer acknowledged); then
	echo "acknowledged entries are lost: $lost"
	exit 1
fi
